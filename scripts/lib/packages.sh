# shellcheck shell=bash disable=SC2034
# The packages that the scripts install. `a|b` accepts either, since names differ between releases.

build_packages=(
  binutils ccache libc6-dev ninja-build pkg-config
  'libboost-url-dev|libboost-url1.83-dev|libboost-url1.81-dev'
  libabsl-dev libcli11-dev libgmock-dev libgoogle-perftools-dev libgrpc++-dev libgtest-dev
  libprotobuf-dev librocksdb-dev libspdlog-dev libssl-dev libutfcpp-dev libxml2-dev libyaml-cpp-dev
  prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc
  libhiredis-dev librdkafka-dev nlohmann-json3-dev
  libcurl4-openssl-dev libidn2-dev zlib1g-dev
  # Debian's CMake files for gRPC ask for these.
  libc-ares-dev libre2-dev
  ca-certificates libnats-dev
)

test_python_packages=(
  grpcio==1.86.1 grpcio-tools==1.86.1 h2==4.4.1 pytest==9.2.0 pytest-xdist==3.9.0 PyYAML==6.0.5
  confluent-kafka==2.16.2 redis==8.2.1 selenium==4.51.0
  cloudevents==2.2.0 standardwebhooks==1.4.2
)

conda_packages=(
  gcc=16 gxx=16 cli11 gmock gperftools gtest libboost-devel libgrpc libprotobuf
  libxml2-devel openssl prometheus-cpp rocksdb spdlog utfcpp yaml-cpp zlib
  libcurl libidn2
  libhiredis librdkafka nlohmann_json
)

# Before version 21, clang-tidy also walks the system's headers, which takes several times as long.
llvm_version=22
lint_packages=(
  "clang-format-$llvm_version" "clang-tidy-$llvm_version" "libclang-rt-$llvm_version-dev"
  git shellcheck
)
fuzz_packages=("clang-$llvm_version" "libclang-rt-$llvm_version-dev")
lint_python_packages=(buf-bin==1.75.0 mypy==2.5.0 ruff==0.17.8)

grpcurl_module=github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.9.4

# The distributions' server is older than the NATS engine needs.
nats_server_module=github.com/nats-io/nats-server/v2@v2.15.4
nats_cli_module=github.com/nats-io/natscli/nats@v0.5.1

browser_packages=(chromium chromium-driver)

# Third-party WebSub implementations.
flask_websub_packages=(Flask-WebSub==0.4.1 Flask==3.1.3 celery==5.7.0)
npm_package=pubsubhubbub@0.4.1
php_packages=(php-cli php-pubsubhubbub-publisher)
