#!/bin/sh
# Runs Redis in the foreground with the configuration beside this script.
# docs/brokers.md lists the variables. The defaults are the official image's paths.
set -eu
config=$(cd "$(dirname "$0")" && pwd)
export PATH="${BROKER_HOME:-/usr/local}/bin:$PATH"
mkdir -p "${BROKER_DATA:-/data}"
cd "${BROKER_DATA:-/data}"
set -- "$config/redis.conf" --dir . --daemonize no --logfile ''

# Stored before the port opens, so that no client finds the server without its retry rules.
if ! cat "$config/redis.conf" "$config/policy.redis" | cksum | grep -qxFf - stored 2>/dev/null; then
  rm -f stored setup.sock
  redis-server "$@" --port 0 --unixsocket setup.sock --requirepass '' &
  server=$!
  until [ "$(redis-cli -s setup.sock ping 2>/dev/null)" = PONG ]; do
    kill -0 "$server"
    sleep 0.05
  done
  { echo DEL ackcheck:policy; cat "$config/policy.redis"; } | redis-cli -s setup.sock >/dev/null
  redis-cli -s setup.sock shutdown save
  wait "$server"
  cat "$config/redis.conf" "$config/policy.redis" | cksum >stored
fi

# The default user stays on, since Redis replays its append-only file as that user.
exec redis-server "$@" --bind "${BROKER_BIND:-127.0.0.1}" --port "${BROKER_PORT:-6379}" \
  --requirepass ackcheck-local --user ackcheck on '>ackcheck-local' '~*' '&*' +@all
