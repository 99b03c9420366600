// Encodes errors for gRPC clients, and counts them in subgate_errors_total.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/status.h>

#include <map>
#include <string>

#include "absl/status/status.h"
#include "server/metrics/registry.h"

namespace subgate {

// Thread-safe.
class ErrorEncoder {
 public:
  explicit ErrorEncoder(metrics::Registry& registry);

  // Returns the status of a call, with its reason in a google.rpc.ErrorInfo. Also adds the reason
  // to the trailers of `context`.
  grpc::Status EncodeCallStatus(const absl::Status& status, grpc::ServerContext& context) const;
  // Returns an encoded subgate.v1.ItemError, for one item of a stream or a batch.
  std::string EncodeItemError(const absl::Status& status) const;

 private:
  void CountError(const std::string& reason) const;

  std::map<std::string, metrics::Counter*> counters_by_reason_;
};

}  // namespace subgate
