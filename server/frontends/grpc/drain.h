// The graceful shutdown of the gRPC frontend.
#pragma once

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/metrics/registry.h"

namespace subgate {

class CallRegistry;

// In order.
enum class DrainPhase : uint8_t {
  kServing,
  kNotifying,  // Readiness fails, and subscribers get a DRAINING notice.
  kRejecting,  // Publishes and requests are rejected.
  kClosing,    // Streams write what they have buffered, and end.
};

// The current phase, and the counters by which a drain detects work in flight. Thread-safe.
class DrainState {
 public:
  DrainPhase phase() const { return phase_.load(std::memory_order_relaxed); }
  void set_phase(DrainPhase phase) { phase_ = phase; }
  // Returns OK before `end_phase`, and DRAINING from then on.
  absl::Status CheckBefore(DrainPhase end_phase) const;

  // Counts one batch of messages, requests or acks.
  void RecordTraffic() { traffic_count_.Add(); }
  // Counts one batch of replies, whose requests may be pending on another gateway.
  void RecordReplies() { reply_batch_count_.Add(); }
  // Adjusts the number of this gateway's requests that await replies.
  void AddPendingRequests(int64_t count) { pending_request_count_.Add(count); }

  int64_t traffic_count() const { return traffic_count_.value(); }
  int64_t reply_batch_count() const { return reply_batch_count_.value(); }
  int64_t pending_request_count() const { return pending_request_count_.value(); }

 private:
  std::atomic<DrainPhase> phase_ = DrainPhase::kServing;
  metrics::Counter traffic_count_;
  metrics::Counter reply_batch_count_;
  metrics::Counter pending_request_count_;
};

// Implements GrpcServer::Drain().
void DrainCalls(CallRegistry& registry, absl::Duration timeout);

}  // namespace subgate
