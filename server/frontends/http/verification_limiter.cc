#include "server/frontends/http/verification_limiter.h"

#include <algorithm>
#include <cmath>

#include "server/util/check.h"

namespace subgate::websub {

bool VerificationLimiter::TryAcquire(const std::string& host, absl::Time now) {
  if (pending_count_ >= max_pending_) return false;
  if (hosts_.size() >= next_cleanup_size_) EraseIdleHosts(now);
  HostState& state = hosts_[host];
  const absl::Duration penalty = std::max(state.failure_expiry, now) - now;
  const auto failure_count =
      static_cast<size_t>(std::ceil(absl::ToDoubleSeconds(penalty) * kFailuresPerSecond));
  if (2 * (state.pending_count + failure_count) >= max_pending_) return false;
  ++state.pending_count;
  ++pending_count_;
  return true;
}

void VerificationLimiter::Release(const std::string& host, bool verified, absl::Time now) {
  HostState& state = hosts_.at(host);
  SUBGATE_CHECK(state.pending_count > 0);
  --state.pending_count;
  --pending_count_;
  if (verified) return;
  state.failure_expiry =
      std::max(state.failure_expiry, now) + absl::Seconds(1) / kFailuresPerSecond;
}

void VerificationLimiter::EraseIdleHosts(absl::Time now) {
  std::erase_if(hosts_, [now](const auto& host_and_state) {
    const HostState& state = host_and_state.second;
    return state.pending_count == 0 && state.failure_expiry <= now;
  });
  next_cleanup_size_ = 2 * hosts_.size() + 1;
}

}  // namespace subgate::websub
