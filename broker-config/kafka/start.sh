#!/bin/sh
# Runs Kafka in the foreground with the configuration beside this script.
# docs/brokers.md lists the variables. The defaults are the official image's paths.
set -eu
config=$(cd "$(dirname "$0")" && pwd)
home=${BROKER_HOME:-/opt/kafka}
data=${BROKER_DATA:-/var/lib/kafka/data}
bind=${BROKER_BIND:-127.0.0.1}
port=${BROKER_PORT:-9092}
login_port=${BROKER_LOGIN_PORT:-9094}
peer_port=${BROKER_PEER_PORT:-9095}
controller_port=${BROKER_CONTROLLER_PORT:-9093}
own_name=${BROKER_NODE:-127.0.0.1}

# A node's number is its place among the peers.
voters=
count=0
for peer in ${BROKER_PEERS:-$own_name}; do
  count=$((count + 1))
  voters=$voters${voters:+,}$count@$peer:$controller_port
  [ "$peer" != "$own_name" ] || number=$count
done

# Written on every start, so that a kept volume never holds an old configuration.
rm -rf "${data:?}/etc" "$data/tmp"
mkdir -p "$data/etc" "$data/tmp"
cp -R "$config/." "$data/etc"
cd "$data"
security=org.apache.kafka.common.security
{
  cat <<CONF
process.roles=broker,controller
node.id=$number
controller.quorum.voters=$voters
controller.listener.names=CONTROLLER
inter.broker.listener.name=PEER
listeners=OPEN://$bind:$port,LOGIN://$bind:$login_port,PEER://$bind:$peer_port,CONTROLLER://$bind:$controller_port
advertised.listeners=OPEN://127.0.0.1:${BROKER_PUBLISHED_PORT:-$port},LOGIN://127.0.0.1:${BROKER_PUBLISHED_LOGIN_PORT:-$login_port},PEER://$own_name:$peer_port,CONTROLLER://$own_name:$controller_port
listener.security.protocol.map=OPEN:PLAINTEXT,LOGIN:SASL_PLAINTEXT,PEER:PLAINTEXT,CONTROLLER:PLAINTEXT
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.login.plain.sasl.jaas.config=$security.plain.PlainLoginModule required user_ackcheck="ackcheck-local";
listener.name.login.scram-sha-256.sasl.jaas.config=$security.scram.ScramLoginModule required;
listener.name.login.scram-sha-512.sasl.jaas.config=$security.scram.ScramLoginModule required;
log.dirs=log
CONF
  cat "$config/server.properties"
  echo
  [ "$count" -eq 1 ] || cat "$config/cluster.properties"
} >etc/node.properties

# A run lasts seconds and shares its cores, so the optimising compiler costs more than it gains.
# A peer that was away may come back under another address, so names are not remembered.
set -- "${JAVA_HOME:+$JAVA_HOME/bin/}java" \
  -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms256m -Xmx1g \
  -Djava.net.preferIPv4Stack=true \
  -Dsun.net.inetaddr.ttl=0 -Dsun.net.inetaddr.negative.ttl=0 \
  -Djava.io.tmpdir="$data/tmp" \
  -Dlog4j.configurationFile=etc/log4j2.properties \
  -Dlog4j2.disableJmx=true \
  -classpath "$home/libs/*:$home/lib/*"

if [ ! -f log/meta.properties ]; then
  "$@" kafka.tools.StorageTool format --cluster-id YWNrY2hlY2sta2Fma2EtMQ --config etc/node.properties \
    --add-scram 'SCRAM-SHA-256=[name=ackcheck,password=ackcheck-local]' \
    --add-scram 'SCRAM-SHA-512=[name=ackcheck,password=ackcheck-local]' >/dev/null
fi
exec "$@" kafka.Kafka etc/node.properties
