#!/bin/sh
# usage: install.sh DEST [IMAGE]
# Makes DEST lead to an installed Redis 7 or later, or else installs conda-forge's there.
# With a second argument it is always conda-forge's, prepared for its path in the image.
set -eu

if [ $# -eq 1 ] && command -v redis-cli >/dev/null &&
  redis-server --version 2>/dev/null | grep -qE ' v=([7-9]|[1-9][0-9])\.'; then
  mkdir -p "$1/bin"
  ln -s "$(command -v redis-server)" "$(command -v redis-cli)" "$1/bin"
  exit
fi

command -v micromamba >/dev/null ||
  { echo "neither redis-server 7 or later nor micromamba was found" >&2; exit 1; }
micromamba create --yes --quiet --prefix "$1" ${2:+--relocate-prefix /usr/local} \
  --override-channels --channel conda-forge redis-server=8.8.0
