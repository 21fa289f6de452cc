#!/usr/bin/env bash
# usage: scripts/test.sh [--all] [ARGUMENTS FOR cargo test...]
# Runs the unit and Artemis tests, which need either Docker or Java with Maven.
# With --all it runs every broker and Docker test. Root gets a private engine if there is none.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"

fail() { echo "error: $*" >&2; exit 4; }
command -v cargo >/dev/null || fail "cargo was not found; install Rust from https://rustup.rs"

target=${CARGO_TARGET_DIR:-$root/target}
ackcheck=$target/debug/ackcheck
# A socket's path must be short.
scratch=$(mktemp -d /tmp/ackcheck-test.XXXXXX)
export ACKCHECK_HOME=$scratch/home
brokers=artemis
cluster=
engine=

clean_up() {
  if [ -d "$ACKCHECK_HOME" ]; then
    for broker in $brokers $cluster; do "$ackcheck" broker down --wipe "$broker" || :; done
  fi
  if [ -n "$engine" ]; then
    kill "$engine" 2>/dev/null || :
    wait "$engine" || :
    # The engine leaves this mounted.
    umount "$scratch/run/netns/default" 2>/dev/null || :
  fi
  rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

start_engine() {
  [ "$(id -u)" -eq 0 ] || fail "--all needs Docker; start it, or run this as root"
  command -v dockerd >/dev/null || fail "--all needs Docker; install it (Debian: docker.io)"
  export DOCKER_HOST=unix://$scratch/docker.sock
  # It leaves the firewall alone. Its own session keeps Ctrl-C away until the brokers are down.
  setsid dockerd --host "$DOCKER_HOST" --data-root "$scratch/docker" --exec-root "$scratch/run" \
    --pidfile "$scratch/docker.pid" --iptables=false --ip-masq=false --ip-forward=false \
    >"$scratch/docker.log" 2>&1 &
  engine=$!
  for _ in $(seq 120); do
    docker version >/dev/null 2>&1 && return
    kill -0 "$engine" 2>/dev/null || break
    sleep 0.5
  done
  fail "the Docker engine did not start: $(tail -n 15 "$scratch/docker.log")"
}

# Gets the selected image, or else builds one from packages and selects that.
provide_image() {
  local setting image built=ackcheck/$1:local
  setting=ACKCHECK_$(echo "$1" | tr '[:lower:]' '[:upper:]')_IMAGE
  image=${!setting:-$(sed -n "s/.*{$setting:-\(.*\)}.*/\1/p" compose/compose.yaml)}
  docker image inspect "$image" >/dev/null 2>&1 && return
  [ "$image" != "$built" ] && docker pull "$image" && return
  docker image inspect "$built" >/dev/null 2>&1 || scripts/build-image.sh "$1" >/dev/null
  export "$setting=$built"
}

# The client libraries of the workers in examples/, where the tests look for them.
libraries=$target/tmp/examples
command -v python3 >/dev/null || fail "python3 was not found; the tests run workers written in it"
if ! cmp -s examples/requirements.txt "$libraries/requirements.txt"; then
  python3 -m venv "$libraries/python"
  "$libraries/python/bin/pip" install --quiet --requirement examples/requirements.txt
  cp examples/requirements.txt "$libraries"
fi

if [ "${1:-}" = --all ]; then
  shift
  # The tests that need more are marked as ignored. The test program's options follow `--`.
  [[ " $* " == *" -- "* ]] || set -- "$@" --
  set -- "$@" --include-ignored
  command -v npm >/dev/null || fail "--all needs Node.js and npm"
  command -v micromamba >/dev/null || fail "--all needs micromamba, to install Kubernetes and older RabbitMQs"
  # One folder has the dependencies of every example.
  node -p 'JSON.stringify({ dependencies: Object.assign({}, ...process.argv.slice(1).map(
    (file) => require(file).dependencies)) })' "$root"/examples/*/package.json >"$libraries/package.json"
  npm install --prefix "$libraries" --silent --no-audit --no-fund
  command -v javac >/dev/null || fail "--all needs a JDK and Maven, to build the Java examples"
  cp -R examples/spring "$libraries"
  mvn --quiet --batch-mode --file "$libraries/spring/pom.xml" package
  examples/jms/build.sh "$libraries/jms"
  # Debian keeps the server's programs off the path.
  for folder in /usr/lib/postgresql/*/bin; do PATH=$PATH:$folder; done
  command -v initdb >/dev/null || fail "--all needs PostgreSQL; install it (Debian: postgresql)"
  command -v docker-registry >/dev/null ||
    fail "--all needs an image registry to pull from; install it (Debian: docker-registry)"
  docker version >/dev/null 2>&1 || start_engine
  brokers=
  cluster="rabbitmq-cluster kafka-cluster"
  for folder in broker-config/*/; do
    brokers="$brokers $(basename "$folder")"
    provide_image "$(basename "$folder")"
  done
  docker image inspect ackcheck/example:local >/dev/null 2>&1 ||
    scripts/build-image.sh example >/dev/null
fi

cargo test --locked --no-run --target-dir "$target"
# Tests share these, so that few have to boot a broker of their own.
for broker in $brokers; do "$ackcheck" broker up "$broker" >/dev/null; done
# They mostly wait for brokers, so two cores can carry more than two.
RUST_TEST_THREADS=${RUST_TEST_THREADS:-4} cargo test --locked --target-dir "$target" "$@"
