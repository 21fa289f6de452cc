#!/bin/sh
# usage: install.sh DEST [IMAGE]
# Makes DEST/bin lead to an installed nats-server, or else builds the pinned one there.
# With a second argument it is always the pinned one.
# Before 2.10 a kill brings a work queue's acked messages back, so Debian 12's will not do.
set -eu
mkdir -p "$1/bin"

if [ $# -eq 1 ] && server=$(PATH="$PATH:/usr/sbin" command -v nats-server) &&
  "$server" --version | grep -Eq 'v2\.[1-9][0-9]\.'; then
  ln -s "$server" "$1/bin/nats-server"
  exit
fi

go=go
if ! command -v go >/dev/null; then
  command -v micromamba >/dev/null ||
    { echo "none of nats-server 2.10 or later, go and micromamba was found" >&2; exit 1; }
  micromamba create --yes --quiet --prefix "$1/go" --override-channels --channel conda-forge go-nocgo
  go=$1/go/bin/go
fi
CGO_ENABLED=0 GOBIN=$1/bin "$go" install github.com/nats-io/nats-server/v2@v2.15.3
rm -rf "$1/go"
