// Multiplexes requests on a RequestStream call.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "client/cpp/src/buffers.h"
#include "client/cpp/src/stream.h"

namespace subgate::client {

// A request's tag is the index of its slot. The gateway enforces timeouts. A periodic sweep fails
// the requests that expire while the gateway is unresponsive.
class Requester final : public Stream {
 public:
  Requester(std::shared_ptr<Connection> connection, grpc::CompletionQueue& queue);

  absl::Status Send(const OutgoingMessage& message, ReplyCallback&& callback,
                    const RequestOptions& options);

  // Fails the requests in flight and rejects new ones.
  void Close();
  // After Close(), returns true once no event is pending and no callback is running or will run.
  bool IsFinished();
  void WaitUntilFinished();

 private:
  struct Slot {
    // Empty if the slot is free, or if the request timed out locally and the gateway has yet to
    // send its final reply.
    ReplyCallback callback;
    absl::Duration timeout;
    // Set by the first sweep, so that Send() does not read the clock.
    MonotonicTime deadline = MonotonicTime::InfiniteFuture();
    bool in_use = false;
  };

  void OnWritable() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnResponse(grpc::ByteBuffer& response) override;
  void OnClosed(const absl::Status& status) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnTimer() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void SealBatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DeliverReply(std::string_view tagged_reply) ABSL_LOCKS_EXCLUDED(mutex_);
  void FreeSlot(size_t tag) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RemoveTimedOutUnsentRequests() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FailRequests(std::vector<ReplyCallback> callbacks, const absl::Status& status)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Only the thread between these two calls may run callbacks or free slots.
  void BeginCallbacks() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndCallbacks() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsFinishedLocked() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  size_t in_flight_count() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return slots_.size() - free_tags_.size();
  }

  std::vector<Slot> slots_ ABSL_GUARDED_BY(mutex_);
  std::vector<uint32_t> free_tags_ ABSL_GUARDED_BY(mutex_);
  WriteBuffer buffer_ ABSL_GUARDED_BY(mutex_);
  std::deque<grpc::Slice> ready_ ABSL_GUARDED_BY(mutex_);
  size_t ready_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::thread::id callback_thread_ ABSL_GUARDED_BY(mutex_);
  // Counts `callback_thread_` and the threads waiting in BeginCallbacks().
  int callback_thread_count_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
};

// A Requester with a private completion queue, which the calling thread polls for the reply. It
// needs no pool thread, so it works inside any callback. Not thread-safe.
class BlockingRequester {
 public:
  explicit BlockingRequester(std::shared_ptr<Connection> connection);
  ~BlockingRequester();

  absl::StatusOr<std::vector<OwnedMessage>> Request(const OutgoingMessage& message,
                                                    const RequestOptions& options);

 private:
  EventQueue events_;
  const std::shared_ptr<Requester> requester_;
};

}  // namespace subgate::client
