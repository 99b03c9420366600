// The configuration and the thread-safe objects that all calls of a gRPC server share.
#pragma once

#include "server/frontends/grpc/drain.h"
#include "server/frontends/grpc/error_encoder.h"
#include "server/frontends/grpc/grpc_server.h"
#include "server/frontends/grpc/received_byte_counters.h"

namespace subgate {

struct FrontendContext {
  FrontendContext(const GrpcOptions& options, Authenticator& authenticator, Broker& broker,
                  const Environment& environment)
      : options(options),
        environment(environment),
        authenticator(authenticator),
        broker(broker),
        capabilities(broker.capabilities()),
        errors(environment.metrics),
        sent_messages(environment.metrics.AddCounter(
            "subgate_sent_messages_total", "Messages and replies written to gRPC clients.")),
        sent_bytes(environment.metrics.AddCounter(
            "subgate_sent_bytes_total", "Encoded size of subgate_sent_messages_total.")) {}

  const GrpcOptions options;
  const Environment environment;
  Authenticator& authenticator;
  Broker& broker;  // Calls publish and subscribe through their Principal instead.
  const Capabilities capabilities;
  const ErrorEncoder errors;
  metrics::Counter& sent_messages;
  metrics::Counter& sent_bytes;
  DrainState drain;
  ReceivedByteCounters received_bytes;
};

}  // namespace subgate
