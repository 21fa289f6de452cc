#!/bin/sh
# Puts the pinned Artemis server into $1/lib. It runs behind ../maven.sh.
fetch_jars "$1" org.apache.artemis:artemis-pom:2.55.0 \
  org.apache.artemis:artemis-server \
  org.apache.artemis:artemis-amqp-protocol \
  org.apache.artemis:artemis-stomp-protocol \
  org.apache.logging.log4j:log4j-core \
  org.apache.logging.log4j:log4j-slf4j2-impl
