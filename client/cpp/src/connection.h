// The gRPC channel, options and error reporting that all of a client's calls share.
#pragma once

#include <grpcpp/client_context.h>
#include <grpcpp/generic/generic_stub.h>

#include <exception>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cpp/src/credentials.h"
#include "subgate/types.h"

namespace subgate::client {

// Thread-safe.
class Connection {
 public:
  // Fails as soon as the first connection attempt fails.
  static absl::StatusOr<std::shared_ptr<Connection>> Open(ClientOptions options);

  const ClientOptions& options() const { return options_; }
  grpc::GenericStub& stub() { return stub_; }

  // Returns the context for a call that waits until the gateway is reachable.
  std::unique_ptr<grpc::ClientContext> CreateContext(absl::Duration timeout);

  // Makes a unary call on the calling thread.
  absl::StatusOr<std::string> Call(const std::string& method, const grpc::Slice& request,
                                   absl::Duration timeout);

  // Converts the status of a call, attaching the reason from its trailers.
  absl::Status ConvertStatus(const grpc::Status& status, const grpc::ClientContext& context) const;

  absl::Status MakeUnreachableError(absl::Duration timeout) const;

  // Passes an asynchronous failure to `on_error`. The caller must hold no lock.
  void ReportError(const absl::Status& status) const;

  // Runs user code. An exception is reported and returned as a status, so that it does not
  // terminate a pool thread.
  template <typename Function>
  absl::Status CatchExceptions(Function&& function) const {
    try {
      function();
      return absl::OkStatus();
    } catch (const std::exception& error) {
      return ReportException(error.what());
    } catch (...) {
      return ReportException("an object not derived from std::exception");
    }
  }

 private:
  Connection(ClientOptions options, const std::shared_ptr<grpc::ChannelCredentials>& credentials);

  absl::Status ProbeGateway();
  absl::StatusOr<std::string> Call(grpc::ClientContext& context, const std::string& method,
                                   const grpc::Slice& request);
  absl::Status ReportException(const char* description) const;

  const ClientOptions options_;
  TokenSource token_;
  grpc::GenericStub stub_;
};

absl::Status MakeInvalidArgumentError(const std::string& message);
absl::Status MakeClientClosedError();

// Returns whether reopening may succeed after a stream ended with `status`.
bool IsTransient(const absl::Status& status);

// Decodes a subgate.v1.ItemError.
absl::Status DecodeItemError(std::string_view encoded);

// Returns the delay after `failure_count` consecutive failures. It doubles from 50 ms to 2 s, and
// jitter reduces it by up to half.
absl::Duration ComputeBackoff(int failure_count);

}  // namespace subgate::client
