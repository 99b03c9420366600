// The base class of subscriptions: a Subscribe stream that reconnects until it is stopped or fails
// with a permanent error.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "client/cpp/src/stream.h"

namespace subgate::v1 {
class Notice;
class SubscribeRequest;
}  // namespace subgate::v1

namespace subgate::client {

class Subscriber : public Stream {
 public:
  // Waits for the SUBSCRIBED notice. If this fails, the subscriber has ended.
  absl::Status Subscribe();

  // Prevents further handler calls.
  void Stop();
  // Waits until the subscriber has ended. Returns immediately if the caller is a handler and
  // waiting would deadlock.
  absl::Status Wait();

 protected:
  // Marks the thread as running this subscriber's handler.
  class HandlerScope {
   public:
    explicit HandlerScope(Subscriber& subscriber);
    ~HandlerScope();
    HandlerScope(const HandlerScope&) = delete;
    HandlerScope& operator=(const HandlerScope&) = delete;
  };

  Subscriber(std::shared_ptr<Connection> connection, const v1::SubscribeRequest& request,
             int64_t max_messages);

  // Call these around the processing of each response. The heartbeat timeout is suspended between
  // them. EndResponse() starts the next read.
  void BeginResponse() {
    heartbeat_state_.store(HeartbeatState::kProcessing, std::memory_order_relaxed);
  }
  void EndResponse();

  void HandleNotice(std::string_view encoded) ABSL_LOCKS_EXCLUDED(mutex_);

  // Counts a message that is about to be handled. Sets stopping() at `max_messages`.
  void CountMessage() {
    --remaining_messages_;
    if (remaining_messages_ == 0) stopping_ = true;
  }
  bool stopping() const { return stopping_.load(std::memory_order_relaxed); }

  // Call this once stopping() is true and cleanup is complete. It results in OnEnded().
  void Finish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // If `notice` confirms a resubscription, `disconnect_status` is the error that ended the previous
  // stream.
  virtual void OnNotice(const v1::Notice& notice,
                        const std::optional<absl::Status>& disconnect_status) = 0;
  // Called when the stream closes.
  virtual void OnStreamLost() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {}
  // Must result in a call of Finish(). It may be called more than once and may release `mutex_`.
  virtual void OnStopping() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) = 0;
  // Destroys the user's callbacks.
  virtual void OnEnded() ABSL_LOCKS_EXCLUDED(mutex_) = 0;

 private:
  enum class HeartbeatState : uint8_t { kProcessing, kReceived, kSilent };
  enum class Phase : uint8_t { kRunning, kFinishing, kEnding, kEnded };

  void OnWritable() final ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnClosed(const absl::Status& status) final ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnTimer() final ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns the error to attribute a closed stream to, and resets `heartbeat_timed_out_`.
  absl::Status DiagnoseClose(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool ShouldReconnect(const absl::Status& cause) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void EndIfDone() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const grpc::Slice request_;
  int64_t remaining_messages_;  // Accessed only by the thread that runs the handler.
  std::atomic<bool> stopping_ = false;
  std::atomic<HeartbeatState> heartbeat_state_ = HeartbeatState::kReceived;

  Phase phase_ ABSL_GUARDED_BY(mutex_) = Phase::kRunning;
  bool confirmed_ ABSL_GUARDED_BY(mutex_) = false;
  bool request_sent_ ABSL_GUARDED_BY(mutex_) = false;  // On the current stream.
  bool heartbeat_timed_out_ ABSL_GUARDED_BY(mutex_) = false;
  int silent_interval_count_ ABSL_GUARDED_BY(mutex_) = 0;
  int active_report_count_ ABSL_GUARDED_BY(mutex_) = 0;  // Running `on_error` calls.
  std::optional<absl::Status> disconnect_status_ ABSL_GUARDED_BY(mutex_);
  absl::Status final_status_ ABSL_GUARDED_BY(mutex_);
  // The subscriber that this one's handler is waiting for. Guarded by the global
  // `wait_graph_mutex`.
  const Subscriber* waiting_for_ = nullptr;
};

}  // namespace subgate::client
