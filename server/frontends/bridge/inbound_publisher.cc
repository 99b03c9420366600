#include "server/frontends/bridge/inbound_publisher.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/broker/batch_builder.h"
#include "server/util/backoff.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::bridges {
namespace {

using wire::Reason;

constexpr size_t kMaxBatchBytes = 1 << 20;
constexpr size_t kMaxQueuedBytes = 4 << 20;
// A rate limit is reported as an error only after this many consecutive rejections.
constexpr int kMaxSilentRateLimitRetries = 5;

// Returns true if the broker could accept a part of `range` that it rejected with `error`.
bool ShouldSplit(const Batch& batch, BatchBisector::Range range, const absl::Status& error) {
  if (range.size() == 1) return false;
  // A full backlog rejects all messages of one subject alike.
  if (wire::HasReason(error, Reason::kBacklogFull)) {
    return batch.FindRunEnd(range.begin) < range.end;
  }
  return InboundPublisher::IsPermanentError(error) ||
         wire::HasReason(error, Reason::kBatchTooLarge);
}

Batch SliceBatch(const Batch& batch, BatchBisector::Range range) {
  if (range.size() == batch.size()) return batch;
  const size_t begin_offset = batch.entry(range.begin).offset;
  const Batch::Entry& last = batch.entry(range.end - 1);
  return Batch::FromValidatedRecords(
      batch.bytes().Slice(begin_offset, last.offset + last.size - begin_offset));
}

}  // namespace

InboundPublisher::InboundPublisher(Worker& worker, std::shared_ptr<Principal> principal,
                                   OnTransientError on_transient_error, DropCallback on_drop)
    : worker_(worker),
      environment_(worker.bridge().context().environment),
      principal_(std::move(principal)),
      on_transient_error_(on_transient_error),
      on_drop_(std::move(on_drop)),
      scanner_(environment_.limits) {}

bool InboundPublisher::IsPermanentError(const absl::Status& error) {
  return wire::HasReason(error, Reason::kMessageTooLarge) || absl::IsInvalidArgument(error) ||
         absl::IsPermissionDenied(error);
}

bool InboundPublisher::full() const { return queued_bytes_ + open_size_ >= kMaxQueuedBytes; }

void InboundPublisher::Add(const wire::OutgoingMessage& message) {
  const Limits& limits = environment_.limits;
  const size_t message_size = wire::EncodedSize(message);
  const size_t record_size = wire::BytesFieldSize(message_size);
  if (open_size_ + record_size > std::min(kMaxBatchBytes, limits.max_batch_bytes) ||
      open_entries_.size() == limits.max_batch_messages) {
    FinishOpenBatch();
  }
  if (open_size_ + record_size > open_buffer_.size()) {
    const size_t doubled_size = std::min(2 * open_buffer_.size(), kMaxBatchBytes);
    open_buffer_.resize(std::max(open_size_ + record_size, doubled_size));
    scanner_.ClearLastSubject();
  }
  char* const start =
      wire::WriteBytesPrefix(open_buffer_.data() + open_size_, wire::kRecordField, message_size);
  wire::Encode(start, message);
  const std::string_view encoded(start, message_size);
  MessageScanner::MessageInfo info{};
  if (scanner_.Scan(encoded, info) != MessageScanner::ScanResult::kValid) {
    DropMessage(message.subject, message.id, scanner_.error());
    FinishOpenBatch();  // Frees the buffer if the message enlarged it.
    return;
  }
  open_entries_.push_back(MakeEntry(open_size_, record_size, encoded, info));
  open_size_ += record_size;
  ++added_count_;
}

void InboundPublisher::FinishOpenBatch() {
  if (!open_entries_.empty()) {
    batches_.emplace_back(Bytes::Copy({open_buffer_.data(), open_size_}, environment_.memory),
                          std::exchange(open_entries_, {}));
    queued_bytes_ += open_size_;
    open_size_ = 0;
  }
  scanner_.ClearLastSubject();
  if (open_buffer_.size() > kMaxBatchBytes) std::string().swap(open_buffer_);
}

void InboundPublisher::Poll() {
  while (true) {
    if (result_.valid()) {
      if (result_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
      HandleResult(result_.get());
    }
    if (batches_.empty()) FinishOpenBatch();
    if (batches_.empty() || (failure_count_ > 0 && worker_.Now() < retry_time_)) return;
    PublishCurrentRange();
  }
}

void InboundPublisher::PublishCurrentRange() {
  if (bisector_.done()) bisector_.Start(batches_.front().size());
  const auto promise = std::make_shared<std::promise<absl::Status>>();
  result_ = promise->get_future();
  principal_->Publish(
      SliceBatch(batches_.front(), bisector_.current()), {.publisher = &publisher_state_},
      [promise, waker = worker_.waker()](const absl::StatusOr<PublishResult>& result) {
        promise->set_value(result.status());
        waker();
      });
}

void InboundPublisher::HandleResult(const absl::Status& result) {
  const Batch& batch = batches_.front();
  const BatchBisector::Range range = bisector_.current();
  if (result.ok()) {
    worker_.bridge().counters().inbound += static_cast<int64_t>(range.size());
  } else if (ShouldSplit(batch, range, result)) {
    bisector_.Split();
    return;
  } else if (on_transient_error_ == OnTransientError::kRetry && !IsPermanentError(result)) {
    ScheduleRetry(result);
    return;
  } else {
    for (size_t i = range.begin; i < range.end; ++i) {
      DropMessage(batch.subject(i), batch.GetView(i).id(), result);
    }
  }
  failure_count_ = 0;
  retry_error_ = absl::OkStatus();
  completed_count_ += range.size();
  bisector_.Advance();
  if (!bisector_.done()) return;
  queued_bytes_ -= batch.bytes().size();
  batches_.pop_front();
}

void InboundPublisher::ScheduleRetry(const absl::Status& error) {
  ++failure_count_;
  retry_time_ =
      worker_.Now() + ComputeBackoff(failure_count_, absl::Milliseconds(50), absl::Seconds(2));
  const bool rate_limited = wire::HasReason(error, Reason::kLimitReached);
  if (!rate_limited || failure_count_ > kMaxSilentRateLimitRetries) retry_error_ = error;
}

void InboundPublisher::DropMessage(std::string_view subject, std::string_view id,
                                   const absl::Status& error) {
  const bool too_large = wire::HasReason(error, Reason::kMessageTooLarge);
  worker_.bridge().ReportFailedMessage(
      too_large ? FailureReason::kTooLarge : FailureReason::kRejected,
      absl::StrCat(id.empty() ? "a message" : "the message " + wire::Quote(id), " for ",
                   wire::Quote(subject), ": ", error.message()));
  on_drop_(id, error);
}

}  // namespace subgate::bridges
