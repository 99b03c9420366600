# shellcheck shell=bash
# Functions shared by the install checks, which run in containers: see scripts/lib/containers.sh.
set -euo pipefail

# start_server COMMAND...: starts a server on free ports, and points the CLI at it.
start_server() {
  local line
  exec {log}< <(SUBGATE_GRPC_LISTEN=127.0.0.1:0 SUBGATE_HTTP_LISTEN=127.0.0.1:0 \
    SUBGATE_ADMIN_LISTEN=127.0.0.1:0 exec "$@" 2>&1)
  server=$!
  trap 'kill "$server"' EXIT
  while read -r -u "$log" line; do
    echo "$line"
    [[ $line != *'listening for grpc on '* ]] || export SUBGATE_SERVER=${line##* }
    [[ $line != *'Z info'*' ready' ]] || return 0
  done
  return 1
}

# Expects the server to exit with 0.
stop_server() {
  trap - EXIT
  kill "$server"
  cat <&"$log"
  wait "$server"
}

# round_trip COMMAND...: checks that a published message is delivered after the server restarts.
round_trip() {
  start_server "$@"
  subgate durable create billing 'orders.>'
  subgate pub orders.eu 'kept 我'
  stop_server
  start_server "$@"
  [[ $(timeout 60 subgate sub --durable=billing --count=1 --raw) == 'kept 我' ]]
  stop_server
}
