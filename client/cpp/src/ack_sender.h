// Batches a consumer's acknowledgements into Ack calls and retries them.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "client/cpp/src/buffers.h"
#include "client/cpp/src/connection.h"
#include "client/cpp/src/monotonic_time.h"
#include "subgate/v1/pubsub.pb.h"

namespace subgate::client {

// Thread-safe. Added entries are sent by the next Send(), or when an active call finishes.
class AckSender : public std::enable_shared_from_this<AckSender> {
 public:
  // Each call waits for a disk commit on the gateway, so several run concurrently.
  static constexpr int kMaxCalls = 4;

  explicit AckSender(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  void Add(std::string_view ack_id, const Verdict& verdict);
  void Add(std::string_view ack_id, v1::AckChange::Action action);

  // Starts calls for the buffered entries while fewer than `max_calls` are active.
  void Send(int max_calls);
  bool idle() const { return active_call_count_.load(std::memory_order_relaxed) == 0; }
  bool saturated() const { return active_call_count_.load(std::memory_order_relaxed) >= kMaxCalls; }

  // Suspends sending until Drain().
  void PauseSending();
  // Sends all entries, and aborts the calls that have not finished within ClientOptions::timeout.
  void Drain();

 private:
  class Call;

  void Append(int field, std::string_view bytes);
  void OnCallFinished(Call& call);

  const std::shared_ptr<Connection> connection_;
  absl::Mutex mutex_;
  MonotonicCondVar state_changed_;
  WriteBuffer buffer_ ABSL_GUARDED_BY(mutex_);
  std::deque<grpc::Slice> ready_ ABSL_GUARDED_BY(mutex_);
  std::vector<Call*> active_calls_ ABSL_GUARDED_BY(mutex_);
  bool paused_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<int> active_call_count_ = 0;  // The size of `active_calls_`.
};

}  // namespace subgate::client
