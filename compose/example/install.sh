#!/bin/sh
# usage: install.sh DEST
# The example's libraries, so that its build needs no network, and a start script for PostgreSQL
# that reads what the official image's does.
set -eu

python3 -m pip install --quiet --target "$1/lib" --python-version 3.11 --only-binary :all: \
  pip pika==1.5.2 'psycopg[binary]==3.3.11'

cat >"$1/postgres.sh" <<'SCRIPT'
set -eu
if [ "$(id -u)" -eq 0 ]; then
  install -d -o postgres -m 700 "$PGDATA" /var/run/postgresql
  exec setpriv --reuid postgres --regid postgres --init-groups sh "$0"
fi
PATH=$PATH:$(echo /usr/lib/postgresql/*/bin)
export PGUSER="${POSTGRES_USER:-postgres}"
export PGDATABASE="${POSTGRES_DB:-$PGUSER}"
if [ ! -f "$PGDATA/PG_VERSION" ]; then
  echo "$POSTGRES_PASSWORD" >/tmp/password
  initdb --no-sync --encoding UTF8 --username "$PGUSER" --pwfile /tmp/password
  echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
  pg_ctl start --options "-c listen_addresses=''"
  [ "$PGDATABASE" = postgres ] || createdb
  for file in /docker-entrypoint-initdb.d/*.sql; do
    [ ! -f "$file" ] || psql --set ON_ERROR_STOP=1 --file "$file"
  done
  pg_ctl stop
fi
exec postgres -c 'listen_addresses=*'
SCRIPT
