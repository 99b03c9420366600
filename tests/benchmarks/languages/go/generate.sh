#!/bin/sh
# Writes the usual stubs to gen/, and beside them vtprotobuf's faster codec.
set -e
package=throughput/gen/subgatev1
for name in go go-grpc go-vtproto; do
  set -- "$@" "--plugin=protoc-gen-$name=$(go tool -n "protoc-gen-$name")" "--${name}_out=." \
    "--${name}_opt=module=throughput,Msubgate/v1/pubsub.proto=$package"
done
protoc -I ../../../../proto "$@" --go-vtproto_opt=features=marshal+unmarshal+size+pool \
  --go-vtproto_opt=pool=$package.SubscribeResponse,pool=$package.Message subgate/v1/pubsub.proto
