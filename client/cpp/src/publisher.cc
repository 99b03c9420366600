#include "client/cpp/src/publisher.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/src/message_encoder.h"
#include "subgate/v1/pubsub.pb.h"
#include "wire/error.h"
#include "wire/fields.h"
#include "wire/subject.h"

namespace subgate::client {
namespace {

// With this many batches in flight, the gateway is the bottleneck, and only full batches are sent.
constexpr size_t kMaxPartialBatches = 16;
// Publish() blocks while more than this many batches are waiting for their callbacks to run.
constexpr size_t kMaxCompletedBatches = 64;

}  // namespace

Publisher::Publisher(std::shared_ptr<Connection> connection, Mode mode)
    : Stream(std::move(connection), "/subgate.v1.PubSubService/PublishStream"),
      mode_(mode),
      automatic_ids_(mode == Mode::kConfirmed && connection_->options().automatic_ids) {}

absl::Status Publisher::Publish(const OutgoingMessage& message, PublishCallback* done,
                                Require require) {
  if (HasAttributes(message)) {
    if (absl::Status status = CheckAttributes(message); !status.ok()) return status;
  }
  const absl::MutexLock lock(&mutex_);
  while (pending_bytes_ > connection_->options().publish_buffer_bytes ||
         (callbacks_lagging_ && callback_thread_ != std::this_thread::get_id())) {
    WaitForStateChange();
  }
  if (closing_) return MakeClientClosedError();

  const bool new_subject = message.subject != last_subject_ || last_subject_.empty();
  if (new_subject) {
    if (absl::Status status = wire::CheckSubject(message.subject); !status.ok()) return status;
    last_subject_ = message.subject;
  }
  if (automatic_ids_ && message.id.empty()) {
    OutgoingMessage with_id = message;
    with_id.id = id_generator_.Next();
    Append(with_id, new_subject, done, require);
  } else {
    Append(message, new_subject, done, require);
  }

  if (!open()) {
    StartConnecting();
  } else if (!ready_.empty() || CanSendPartialBatch()) {
    RequestWrite();
  }
  return absl::OkStatus();
}

void Publisher::Append(const OutgoingMessage& message, bool new_subject, PublishCallback* done,
                       Require require) {
  const MessageEncoder encoder(message);
  const size_t size = wire::BytesFieldSize(encoder.size());
  if (buffer_.size() + size > kMaxBatchBytes || current_.message_count == kMaxBatchMessages ||
      require != current_.require) {
    SealBatch();
  }
  current_.mixed_subjects |= new_subject && current_.message_count > 0;
  buffer_.Commit(encoder.WriteRecord(buffer_.Reserve(size)));
  if (done != nullptr) current_.callbacks.push_back({current_.message_count, std::move(*done)});
  current_.require = require;
  ++current_.message_count;
}

void Publisher::SealBatch() {
  if (current_.message_count == 0) return;
  pending_bytes_ += buffer_.size();
  current_.records = buffer_.Release();
  current_.tag = next_tag_++;
  // gRPC fails the whole stream if a write exceeds the gateway's receive limit.
  current_.is_barrier = (current_.require != Require::kNothing && current_.mixed_subjects) ||
                        current_.records.size() > 8 * kMaxBatchBytes;
  ready_.push_back(std::exchange(current_, {}));
  current_.callbacks.reserve(ready_.back().callbacks.size());
}

bool Publisher::CanSendPartialBatch() const { return sent_.size() < kMaxPartialBatches; }

void Publisher::StartConnecting() {
  if (waiting_since_ != MonotonicTime::InfiniteFuture()) return;
  has_published_ = true;
  waiting_since_ = MonotonicTime::Now();
  StartTimer(connection_->options().retry_timeout);
  Open();
}

void Publisher::OnWritable() {
  if (!rejected_.empty() || (!sent_.empty() && sent_.back().is_barrier)) return;
  if (ready_.empty() && CanSendPartialBatch()) SealBatch();
  if (ready_.empty()) return;

  PublishBatch batch = std::move(ready_.front());
  ready_.pop_front();
  // An empty batch is a flush marker: its result confirms all earlier batches. A barrier needs a
  // result in either mode, so that later batches are not lost with the stream.
  const bool confirmed = mode_ == Mode::kConfirmed || batch.message_count == 0 || batch.is_barrier;
  std::array<char, 2 * (1 + wire::kMaxVarintSize)> fields;
  char* end = fields.data();
  if (batch.require != Require::kNothing) {
    end = wire::WriteVarintField(end, v1::PublishStreamRequest::kRequireFieldNumber,
                                 static_cast<uint64_t>(batch.require));
  }
  if (confirmed) {
    end = wire::WriteVarintField(end, v1::PublishStreamRequest::kTagFieldNumber, batch.tag);
  }
  const std::array request = {batch.records, grpc::Slice(fields.data(), end - fields.data())};
  if (confirmed) {
    sent_.push_back(std::move(batch));
  } else {
    waiting_since_ = MonotonicTime::InfiniteFuture();
    pending_bytes_ -= batch.records.size();
    state_changed_.SignalAll();
  }
  Write(std::span(request).first(confirmed ? 2 : 1));
}

void Publisher::OnResponse(grpc::ByteBuffer& response) {
  ResponseReader reader(response);
  const absl::MutexLock lock(&mutex_);
  for (wire::Field field; reader.Next(field);) {
    if (field.tag == wire::BytesTag(v1::PublishStreamResponse::kResultsFieldNumber)) {
      HandleResult(field.bytes);
    }
  }
  if (sent_.empty() && !rejected_.empty()) {
    if (std::ranges::any_of(rejected_, &PublishBatch::IsRetriable)) {
      // The gateway is draining or disconnected from NATS. OnClosed() retries after a backoff.
      Cancel();
    } else {
      RetryRejected();
    }
  }
  // This must precede the callbacks, which may wait for a later batch. It also triggers the next
  // write.
  DeferRead();
  RunCallbacks();
}

void Publisher::HandleResult(std::string_view encoded) {
  v1::BatchResult result;
  if (!result.ParseFromArray(encoded.data(), static_cast<int>(encoded.size()))) return Cancel();
  const absl::Status status =
      result.has_error() ? DecodeItemError(result.error().SerializeAsString()) : absl::OkStatus();
  if (result.tag() == 0) {
    completed_.emplace_back().status = wire::WithPrefix("the gateway rejected a reply: ", status);
    return;
  }
  if (sent_.empty() || sent_.front().tag != result.tag()) return Cancel();
  PublishBatch batch = std::move(sent_.front());
  sent_.pop_front();
  batch.status = status;
  stream_has_result_ = true;
  if (!batch.IsRetriable()) waiting_since_ = MonotonicTime::InfiniteFuture();
  if (result.rejected_indexes_size() > 0) {
    // The gateway published the batch's other replies, so they must not be sent again.
    auto [published, rejected] = std::move(batch).Split([&](int index, const Message&) {
      return std::ranges::binary_search(result.rejected_indexes(), index);
    });
    rejected.status = status;
    CompleteBatch(std::move(rejected));
    batch = std::move(published);
    batch.status = absl::OkStatus();
  }
  if (!batch.status.ok()) return rejected_.push_back(std::move(batch));

  for (PublishBatch& rejected : std::exchange(rejected_, {})) {
    if (rejected.MayContainValidMessages()) {
      rejected.status =
          wire::WithPrefix("the batch containing the message was rejected: ", rejected.status);
    }
    CompleteBatch(std::move(rejected));
  }
  batch.duplicate_indexes.assign(result.duplicate_indexes().begin(),
                                 result.duplicate_indexes().end());
  std::ranges::sort(batch.duplicate_indexes);
  CompleteBatch(std::move(batch));
}

void Publisher::RetryRejected() {
  std::deque<PublishBatch> retries;
  for (PublishBatch& batch : std::exchange(rejected_, {})) {
    if (batch.IsRetriable()) {
      batch.is_barrier = true;
      retries.push_front(std::move(batch));
    } else if (batch.MayContainValidMessages()) {
      batch.is_barrier = true;
      const int half = batch.message_count / 2;
      auto [first, second] =
          std::move(batch).Split([half](int index, const Message&) { return index >= half; });
      retries.push_front(std::move(first));
      retries.push_front(std::move(second));
    } else {
      CompleteBatch(std::move(batch));
    }
  }
  for (PublishBatch& batch : retries) ready_.push_front(std::move(batch));
}

void Publisher::OnClosed(const absl::Status& status) {
  // It is unknown whether the gateway accepted the batches in `sent_`. Messages with ids are safe
  // to resend.
  const bool transient = IsTransient(status);
  const bool stream_rejected =
      !stream_has_result_ && (absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status) ||
                              absl::IsUnimplemented(status));
  stream_has_result_ = false;
  // A draining gateway sends a result for every accepted batch before it ends the stream.
  const bool drained = HasReason(status, wire::Reason::kDraining);
  std::deque<PublishBatch> retries;
  for (PublishBatch& batch : std::exchange(sent_, {})) {
    auto [failed, retriable] = std::move(batch).Split([&](int, const Message& message) {
      return drained || (transient && message.has(wire::kId));
    });
    failed.status =
        stream_rejected
            ? status
            : wire::WithPrefix("the message may or may not have been published: ", status);
    if (failed.message_count > 0) CompleteBatch(std::move(failed));
    if (retriable.message_count > 0) retries.push_front(std::move(retriable));
  }
  for (PublishBatch& batch : retries) ready_.push_front(std::move(batch));
  RetryRejected();

  if (closing_ || stream_rejected) FailUnsent(closing_ ? MakeClientClosedError() : status);
  if (current_.message_count > 0 || !ready_.empty()) {
    StartConnecting();
    Open();
  } else {
    waiting_since_ = MonotonicTime::InfiniteFuture();
  }
  RunCallbacks();
}

void Publisher::OnTimer() {
  if (closing_ || waiting_since_ == MonotonicTime::InfiniteFuture()) return;
  const absl::Duration timeout = connection_->options().retry_timeout;
  const absl::Duration remaining = waiting_since_ + timeout - MonotonicTime::Now();
  if (remaining > absl::ZeroDuration()) return StartTimer(remaining);
  waiting_since_ = MonotonicTime::InfiniteFuture();
  // An open stream with no result is under backpressure from a slow subscriber.
  if (open()) return;
  FailUnsent(connection_->MakeUnreachableError(timeout));
  RunCallbacks();
}

void Publisher::CompleteBatch(PublishBatch batch) {
  pending_bytes_ -= batch.records.size();
  batch.records = {};
  if (!batch.status.ok() && std::cmp_less(batch.callbacks.size(), batch.message_count)) {
    first_error_.Update(batch.status);
  }
  completed_.push_back(std::move(batch));
  callbacks_lagging_ |= completed_.size() > kMaxCompletedBatches;
}

void Publisher::FailUnsent(const absl::Status& status) {
  SealBatch();
  for (PublishBatch& batch : std::exchange(ready_, {})) {
    batch.status = status;
    if (batch.message_count > 0) CompleteBatch(std::move(batch));
  }
}

void Publisher::RunCallbacks() {
  if (callback_thread_ == std::thread::id()) {
    callback_thread_ = std::this_thread::get_id();
    for (; !completed_.empty(); completed_.pop_front()) {
      PublishBatch& batch = completed_.front();
      if (batch.status.ok() && batch.callbacks.empty()) continue;
      state_changed_.SignalAll();
      RunUnlocked([&] {
        batch.RunCallbacks(*connection_);
        if (!batch.status.ok()) ReportUnobservedError(batch);
        batch.callbacks.clear();
      });
    }
    callback_thread_ = {};
    callbacks_lagging_ = false;
  }
  state_changed_.SignalAll();
}

// Passes the error of `batch` to `on_error`, unless each of its messages had a callback.
void Publisher::ReportUnobservedError(const PublishBatch& batch) const {
  // The error of an untagged batch has no messages attached.
  if (batch.message_count == 0) return connection_->ReportError(batch.status);
  const size_t unobserved_count = batch.message_count - batch.callbacks.size();
  if (unobserved_count == 0) return;
  const std::string prefix = unobserved_count == 1
                                 ? "a publish failed: "
                                 : absl::StrCat(unobserved_count, " publishes failed: ");
  connection_->ReportError(wire::WithPrefix(prefix, batch.status));
}

bool Publisher::HasPendingBefore(int64_t tag) const {
  const auto has_earlier_batch = [tag](const std::deque<PublishBatch>& batches) {
    return std::ranges::any_of(batches, [tag](const auto& batch) { return batch.tag < tag; });
  };
  // A callback that waited for `completed_` would deadlock.
  return has_earlier_batch(sent_) || has_earlier_batch(ready_) || has_earlier_batch(rejected_) ||
         (callback_thread_ != std::this_thread::get_id() && has_earlier_batch(completed_));
}

absl::Status Publisher::WaitForPending(absl::Duration timeout) {
  const absl::MutexLock lock(&mutex_);
  if (!has_published_) return absl::OkStatus();
  SealBatch();
  if (mode_ == Mode::kUnconfirmed && open()) ready_.emplace_back().tag = next_tag_++;
  const int64_t end = next_tag_;
  if (writable()) OnWritable();
  const MonotonicTime deadline = MonotonicTime::Now() + timeout;
  while (HasPendingBefore(end)) {
    if (!WaitForStateChange(deadline) && HasPendingBefore(end)) {
      return absl::DeadlineExceededError(absl::StrCat(
          "the gateway has not confirmed every publish after ", absl::FormatDuration(timeout),
          "; it is unreachable, or a slow subscriber is applying backpressure"));
    }
  }
  return absl::OkStatus();
}

absl::Status Publisher::ConsumeFirstError() {
  const absl::MutexLock lock(&mutex_);
  return std::exchange(first_error_, absl::OkStatus());
}

std::string Publisher::GenerateId() {
  const absl::MutexLock lock(&mutex_);
  return std::string(id_generator_.Next());
}

void Publisher::Close() {
  // Messages that remain unsent are reported individually when they fail.
  WaitForPending(connection_->options().timeout).IgnoreError();
  const absl::MutexLock lock(&mutex_);
  closing_ = true;
  FireTimerNow();
  Cancel();
  while (!closed() || callback_thread_ != std::thread::id()) WaitForStateChange();
}

}  // namespace subgate::client
