#!/bin/sh
# Runs NATS in the foreground with the configuration beside this script.
# docs/brokers.md lists the variables. The defaults are the official image's paths.
set -eu
config=$(cd "$(dirname "$0")" && pwd)

exec "${BROKER_HOME:-/usr/local}/bin/nats-server" --config "$config/nats.conf" \
  --jetstream --store_dir "${BROKER_DATA:-/data}" \
  --addr "${BROKER_BIND:-127.0.0.1}" --port "${BROKER_PORT:-4222}" --http_port "${BROKER_ADMIN_PORT:-8222}" \
  --user ackcheck --pass ackcheck-local
