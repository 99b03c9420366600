// Limits the verification requests that callers can make the hub send to other hosts.
#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "absl/time/time.h"

namespace subgate::websub {

// At most `max_pending` verifications are pending. For each host, the pending verifications and the
// recent failures together are limited to half of that. A host that confirms its verifications is
// therefore never slowed, and one that does not cannot be flooded. Not thread-safe.
class VerificationLimiter {
 public:
  // The rate at which a host's failures stop counting.
  static constexpr double kFailuresPerSecond = 5;

  explicit VerificationLimiter(size_t max_pending) : max_pending_(max_pending) {}

  // If it returns true, the caller must call Release() when the verification has ended.
  bool TryAcquire(const std::string& host, absl::Time now);
  void Release(const std::string& host, bool verified, absl::Time now);

 private:
  struct HostState {
    size_t pending_count = 0;
    absl::Time failure_expiry = absl::InfinitePast();  // When its last failure stops counting.
  };

  void EraseIdleHosts(absl::Time now);

  const size_t max_pending_;
  size_t pending_count_ = 0;
  std::map<std::string, HostState> hosts_;
  size_t next_cleanup_size_ = 0;
};

}  // namespace subgate::websub
