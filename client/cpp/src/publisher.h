// Publishes over a PublishStream, in order and in batches that grow with the load.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <thread>

#include "client/cpp/src/publish_batch.h"
#include "client/cpp/src/stream.h"

namespace subgate::client {

// A batch moves from `current_` through `ready_` and `sent_` to `completed_`. A rejected batch
// stays in `rejected_` until the results of all later sent batches arrive. If none of those
// succeeded, it can be resent without reordering, bisected if only some of its messages may be
// invalid.
class Publisher final : public Stream {
 public:
  enum class Mode : uint8_t {
    kConfirmed,
    // For replies. Batches are untagged, so the gateway responds only on failure, which saves a
    // write. They are never resent.
    kUnconfirmed,
  };

  Publisher(std::shared_ptr<Connection> connection, Mode mode);

  // `done` may be null. Otherwise it is moved from.
  absl::Status Publish(const OutgoingMessage& message, PublishCallback* done, Require require);

  // Waits until all messages queued before this call have completed.
  absl::Status WaitForPending(absl::Duration timeout);
  // Returns and clears the first error that was not passed to a callback.
  absl::Status ConsumeFirstError();

  std::string GenerateId();

  // Flushes for up to ClientOptions::timeout, then fails the remaining messages.
  void Close();

 private:
  void OnWritable() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnResponse(grpc::ByteBuffer& response) override;
  void OnClosed(const absl::Status& status) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnTimer() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void Append(const OutgoingMessage& message, bool new_subject, PublishCallback* done,
              Require require) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SealBatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns whether `current_` may be sent before it is full.
  bool CanSendPartialBatch() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void ReportUnobservedError(const PublishBatch& batch) const ABSL_LOCKS_EXCLUDED(mutex_);
  void StartConnecting() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void HandleResult(std::string_view encoded) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RetryRejected() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CompleteBatch(PublishBatch batch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FailUnsent(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Runs the callbacks of `completed_`, unless another thread is already running them.
  void RunCallbacks() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasPendingBefore(int64_t tag) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const Mode mode_;
  const bool automatic_ids_;

  WriteBuffer buffer_ ABSL_GUARDED_BY(mutex_);
  PublishBatch current_ ABSL_GUARDED_BY(mutex_);
  std::deque<PublishBatch> ready_ ABSL_GUARDED_BY(mutex_);
  std::deque<PublishBatch> sent_ ABSL_GUARDED_BY(mutex_);
  std::deque<PublishBatch> rejected_ ABSL_GUARDED_BY(mutex_);
  std::deque<PublishBatch> completed_ ABSL_GUARDED_BY(mutex_);
  // The total size of the batches in `ready_`, `sent_` and `rejected_`.
  size_t pending_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t next_tag_ ABSL_GUARDED_BY(mutex_) = 1;

  std::string last_subject_ ABSL_GUARDED_BY(mutex_);  // Already validated.
  IdGenerator id_generator_ ABSL_GUARDED_BY(mutex_);
  absl::Status first_error_ ABSL_GUARDED_BY(mutex_);
  std::thread::id callback_thread_ ABSL_GUARDED_BY(mutex_);
  // When messages began waiting for a working stream, or InfiniteFuture() if none is waiting.
  MonotonicTime waiting_since_ ABSL_GUARDED_BY(mutex_) = MonotonicTime::InfiniteFuture();
  bool callbacks_lagging_ ABSL_GUARDED_BY(mutex_) = false;
  bool stream_has_result_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_published_ ABSL_GUARDED_BY(mutex_) = false;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace subgate::client
