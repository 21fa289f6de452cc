#!/bin/sh
# Puts the pinned ActiveMQ Classic server into $1/lib. It runs behind ../maven.sh.
version=6.1.7
jolokia=2.1.2
fetch_jars "$1" "org.apache.activemq:activemq-parent:$version" \
  "org.apache.activemq:activemq-amqp:$version" \
  "org.apache.activemq:activemq-broker:$version" \
  "org.apache.activemq:activemq-console:$version" \
  "org.apache.activemq:activemq-jaas:$version" \
  "org.apache.activemq:activemq-kahadb-store:$version" \
  "org.apache.activemq:activemq-spring:$version" \
  "org.apache.activemq:activemq-stomp:$version" \
  "org.jolokia:jolokia-server-core:$jolokia" \
  "org.jolokia:jolokia-service-jmx:$jolokia" \
  "org.jolokia:jolokia-service-serializer:$jolokia" \
  org.springframework:spring-context \
  org.eclipse.jetty:jetty-servlet:11.0.25 \
  org.apache.logging.log4j:log4j-core \
  org.apache.logging.log4j:log4j-slf4j2-impl \
  com.thoughtworks.xstream:xstream \
  org.codehaus.jettison:jettison
