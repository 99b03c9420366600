// Publishes the messages that a bridge receives from the remote server, in order.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "server/broker/message_scanner.h"
#include "server/frontends/bridge/batch_bisector.h"
#include "server/frontends/bridge/worker.h"

namespace subgate::bridges {

// One publish is in flight at a time, so a retry keeps the order, and the next batch accumulates
// meanwhile. A rejected batch is bisected, so that only the messages at fault are dropped. Each
// dropped message is reported to the Bridge. Use it only on the worker's thread.
class InboundPublisher {
 public:
  // What to do after a transient error, such as a full backlog.
  enum class OnTransientError : uint8_t { kRetry, kDrop };
  using DropCallback = std::function<void(std::string_view message_id, const absl::Status& error)>;

  InboundPublisher(Worker& worker, std::shared_ptr<Principal> principal,
                   OnTransientError on_transient_error, DropCallback on_drop);

  // Copies `message` into the queue, or drops it if it is invalid.
  void Add(const wire::OutgoingMessage& message);
  // Handles a completed publish and starts the next one. Call it in each step of the worker.
  void Poll();

  // While it is true, the caller should stop adding messages.
  bool full() const;
  bool idle() const { return completed_count_ == added_count_; }
  // The number of messages queued so far. The first completed_count() were published or dropped.
  uint64_t added_count() const { return added_count_; }
  uint64_t completed_count() const { return completed_count_; }
  // The error that is being retried, or OK.
  const absl::Status& retry_error() const { return retry_error_; }

  // Returns true if the broker would return `error` for the same message at any later time.
  static bool IsPermanentError(const absl::Status& error);

 private:
  void FinishOpenBatch();
  void PublishCurrentRange();
  void HandleResult(const absl::Status& result);
  void ScheduleRetry(const absl::Status& error);
  void DropMessage(std::string_view subject, std::string_view id, const absl::Status& error);

  Worker& worker_;
  const Environment& environment_;
  const std::shared_ptr<Principal> principal_;
  const OnTransientError on_transient_error_;
  const DropCallback on_drop_;

  // The batch that Add() appends to. Its records are the first `open_size_` bytes of the buffer.
  std::string open_buffer_;
  size_t open_size_ = 0;
  std::vector<Batch::Entry> open_entries_;
  MessageScanner scanner_;

  std::deque<Batch> batches_;
  size_t queued_bytes_ = 0;
  BatchBisector bisector_;            // Over batches_.front().
  std::future<absl::Status> result_;  // Valid while a publish is in flight.
  PublisherState publisher_state_;
  uint64_t added_count_ = 0;
  uint64_t completed_count_ = 0;
  int failure_count_ = 0;
  absl::Time retry_time_ = absl::InfinitePast();
  absl::Status retry_error_;
};

}  // namespace subgate::bridges
