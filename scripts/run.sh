#!/usr/bin/env bash
# usage: scripts/run.sh SCENARIO [OPTION...]
# Builds ackcheck and runs a scenario. It installs no system package and starts no Docker engine.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
command -v cargo >/dev/null ||
  { echo "error: cargo was not found; install Rust from https://rustup.rs" >&2; exit 4; }

target=${CARGO_TARGET_DIR:-$root/target}
program=$target/release/ackcheck
# Cargo would also rebuild for scenarios/ and broker-config/, which the program reads from here.
export ACKCHECK_CHECKOUT=$root
sources=("$root"/{src,crates,templates,compose,Cargo.toml,Cargo.lock})
if [ ! -x "$program" ] || [ -n "$(find "${sources[@]}" -newer "$program")" ]; then
  # Cargo's own exit codes would read as a verdict.
  cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$target" || exit 4
  touch "$program"
fi
exec "$program" run "$@"
