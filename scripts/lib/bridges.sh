# shellcheck shell=bash disable=SC2154
# Installs the servers and clients that the bridges' tests and benchmarks run. Source common.sh
# first.

node_redis_package=redis@6.4.0

# The package redis-server would start a service. It holds only that and a link to this program,
# which is the server when it is called by that name.
install_redis() {
  command -v redis-server >/dev/null && return
  install_packages redis-tools
  mkdir -p "$cache/bin"
  ln -sf /usr/bin/redis-check-rdb "$cache/bin/redis-server"
}

install_kafka() {
  local pom=$root/tests/e2e/peers/kafka/pom.xml jars=$cache/kafka
  use_java
  cmp -s "$pom" "$jars/pom.xml" && return
  log_step "Installing Kafka"
  rm -rf "$jars"
  mvn --batch-mode --quiet --file "$pom" -DoutputDirectory="$jars" \
    org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies >&2
  cp "$pom" "$jars"
}

install_bridge_peers() {
  install_redis
  install_kafka
  install_npm_package node-redis "$node_redis_package"
}
