// Counts the requests that a queue group member has not replied to.
#pragma once

#include <atomic>
#include <cstdint>

#include "absl/time/time.h"

namespace subgate::router {

// A request that timed out keeps counting until the member replies to another one or
// kPenaltySeconds pass. Otherwise a hung member would appear idle after each timeout, and would
// receive every second request of a sequential client. Thread-safe.
class RequestLoad {
 public:
  void RecordRequest() { pending_.fetch_add(1, std::memory_order_relaxed); }

  void RecordReply() {
    pending_.fetch_sub(1, std::memory_order_relaxed);
    missed_.store(0, std::memory_order_relaxed);
  }

  void RecordMiss(absl::Time now) {
    missed_.store(CountMissed(now) + 1, std::memory_order_relaxed);
    penalty_end_seconds_.store(absl::ToUnixSeconds(now) + kPenaltySeconds,
                               std::memory_order_relaxed);
    pending_.fetch_sub(1, std::memory_order_relaxed);
  }

  int64_t CountUnanswered(absl::Time now) const {
    return pending_.load(std::memory_order_relaxed) + CountMissed(now);
  }

 private:
  static constexpr int64_t kPenaltySeconds = 30;

  int64_t CountMissed(absl::Time now) const {
    const int64_t missed = missed_.load(std::memory_order_relaxed);
    return missed > 0 &&
                   absl::ToUnixSeconds(now) < penalty_end_seconds_.load(std::memory_order_relaxed)
               ? missed
               : 0;
  }

  std::atomic<int64_t> pending_ = 0;
  std::atomic<int64_t> missed_ = 0;
  std::atomic<int64_t> penalty_end_seconds_ = 0;
};

}  // namespace subgate::router
