#!/usr/bin/env bash
# usage: scripts/build-image.sh BROKER...
# Builds ackcheck/BROKER:local from packages, for a machine that reaches no image registry.
# The name `example` builds the image for examples/compose.
# Needs mmdebstrap, so Debian or a derivative. Prints the settings that select the images.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
[ $# -gt 0 ] || { echo "usage: $0 BROKER..." >&2; exit 2; }
for broker in "$@"; do
  [ -f "$root/compose/$broker/Dockerfile" ] ||
    { echo "error: compose/$broker/Dockerfile does not exist" >&2; exit 2; }
done

context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT

build_base() {
  local packages=passwd
  [ "$1" != ackcheck/java:local ] || packages=passwd,openjdk-17-jre-headless
  [ "$1" != ackcheck/example-base:local ] || packages=passwd,python3,postgresql,socat
  docker image inspect "$1" >/dev/null 2>&1 && return
  echo "building $1" >&2
  mmdebstrap --quiet --variant=essential --include="$packages" bookworm "$context/base.tar"
  docker import --change 'ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin' "$context/base.tar" "$1" >&2
  rm "$context/base.tar"
}

for broker in "$@"; do
  recipe=$root/compose/$broker
  build_base "$(sed -n 's/^FROM //p' "$recipe/Dockerfile")"
  echo "building ackcheck/$broker:local" >&2
  rm -rf "$context/broker"
  # The broker runs as a user of its own, who must be able to read it.
  install=$(cat "$root/compose/maven.sh" "$recipe/install.sh")
  (umask 022 && sh -c "$install" install.sh "$context/broker" image >&2)
  cp "$recipe/Dockerfile" "$context"
  DOCKER_BUILDKIT=0 docker build --quiet --network none --tag "ackcheck/$broker:local" "$context" >&2
  echo "export ACKCHECK_$(echo "$broker" | tr '[:lower:]' '[:upper:]')_IMAGE=ackcheck/$broker:local"
done
