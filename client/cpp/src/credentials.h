// TLS credentials and bearer tokens.
#pragma once

#include <grpcpp/security/credentials.h>

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/src/monotonic_time.h"
#include "subgate/types.h"

namespace subgate::client {

// Fails, naming the file, if one is unreadable or lacks the expected PEM block.
absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CreateChannelCredentials(
    const std::optional<TlsOptions>& tls);

// Thread-safe.
class TokenSource {
 public:
  // `options` must outlive this object.
  explicit TokenSource(const ClientOptions& options) : options_(options) {}

  absl::Status Load();
  // Returns the last valid token, or empty if there is none. Reloads `token_file` periodically.
  std::string Get();

 private:
  const ClientOptions& options_;
  absl::Mutex mutex_;
  std::string token_ ABSL_GUARDED_BY(mutex_);
  MonotonicTime load_time_ ABSL_GUARDED_BY(mutex_) = MonotonicTime::InfinitePast();
};

}  // namespace subgate::client
