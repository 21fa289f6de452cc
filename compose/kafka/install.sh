#!/bin/sh
# Puts the pinned Kafka server into $1/lib. It runs behind ../maven.sh.
# Kafka publishes no parent, and leaves the choice of a logger to whoever runs it.
version=4.4.0
log4j=org.apache.logging.log4j
fetch_jars "$1" "$log4j:log4j-bom:2.25.5" "org.apache.kafka:kafka_2.13:$version" \
  "$log4j:log4j-slf4j-impl" "$log4j:log4j-core"
