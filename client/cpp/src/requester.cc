#include "client/cpp/src/requester.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/src/message_encoder.h"
#include "subgate/v1/pubsub.pb.h"
#include "wire/error.h"
#include "wire/fields.h"
#include "wire/message.h"
#include "wire/subject.h"

namespace subgate::client {
namespace {

using v1::TaggedReply;
using v1::TaggedRequest;
using wire::BytesTag;
using wire::VarintTag;

// Small batches form a pipeline in which requester, gateway and responder work concurrently.
constexpr size_t kRequestBatchBytes = size_t{40} << 10;
// Below the gateway's limit.
constexpr size_t kMaxInFlight = 65'536;
constexpr absl::Duration kSweepInterval = absl::Milliseconds(100);
// How long after a request's deadline to wait for the gateway's timeout error.
constexpr absl::Duration kTimeoutGracePeriod = absl::Seconds(1);
// The gateway's default, which need not be encoded.
constexpr absl::Duration kDefaultRequestTimeout = absl::Seconds(5);
constexpr absl::Duration kMaxRequestTimeout = absl::Hours(24 * 365);

absl::Status CheckRequest(const OutgoingMessage& message, const RequestOptions& options) {
  if (options.timeout <= absl::ZeroDuration()) {
    return MakeInvalidArgumentError("a request's timeout must be positive");
  }
  absl::Status status = wire::CheckSubject(message.subject);
  return status.ok() && HasAttributes(message) ? CheckAttributes(message) : status;
}

}  // namespace

Requester::Requester(std::shared_ptr<Connection> connection, grpc::CompletionQueue& queue)
    : Stream(std::move(connection), "/subgate.v1.PubSubService/RequestStream", queue) {}

absl::Status Requester::Send(const OutgoingMessage& message, ReplyCallback&& callback,
                             const RequestOptions& options) {
  if (absl::Status status = CheckRequest(message, options); !status.ok()) return status;
  const MessageEncoder encoder(message);

  const absl::MutexLock lock(&mutex_);
  // A callback must not block here, because slots are freed only after it returns.
  while ((in_flight_count() >= kMaxInFlight ||
          ready_bytes_ > connection_->options().publish_buffer_bytes) &&
         callback_thread_ != std::this_thread::get_id()) {
    WaitForStateChange();
  }
  if (closing_) return MakeClientClosedError();
  if (free_tags_.empty()) {
    free_tags_.push_back(static_cast<uint32_t>(slots_.size()));
    slots_.emplace_back();
  }
  const uint32_t tag = free_tags_.back();
  free_tags_.pop_back();
  Slot& slot = slots_[tag];
  slot.callback.swap(callback);
  slot.timeout = options.timeout;
  slot.deadline = MonotonicTime::InfiniteFuture();
  slot.in_use = true;

  char fields[wire::kMaxDurationFieldSize + 2 * (1 + wire::kMaxVarintSize)];
  char* end = wire::WriteVarintField(fields, TaggedRequest::kTagFieldNumber, tag);
  if (options.timeout != kDefaultRequestTimeout) {
    end = wire::WriteDurationField(end, TaggedRequest::kTimeoutFieldNumber,
                                   std::min(options.timeout, kMaxRequestTimeout));
  }
  if (options.max_replies != 1) {
    end = wire::WriteVarintField(end, TaggedRequest::kMaxRepliesFieldNumber,
                                 static_cast<uint64_t>(options.max_replies));
  }
  const size_t size = wire::BytesFieldSize(encoder.size()) + (end - fields);
  if (buffer_.size() + size > kRequestBatchBytes) {
    SealBatch();
  }
  char* output = buffer_.Reserve(wire::BytesFieldSize(size));
  output = wire::WriteBytesPrefix(output, v1::RequestStreamRequest::kRequestsFieldNumber, size);
  output = encoder.WriteRecord(output);
  buffer_.Commit(wire::WriteRaw(output, {fields, end}));

  StartTimer(kSweepInterval);
  RequestWrite();
  return absl::OkStatus();
}

void Requester::SealBatch() {
  if (buffer_.empty()) return;
  ready_bytes_ += buffer_.size();
  ready_.push_back(buffer_.Release());
}

void Requester::OnWritable() {
  if (ready_.empty()) SealBatch();
  if (ready_.empty()) return;
  const grpc::Slice batch = std::move(ready_.front());
  ready_.pop_front();
  ready_bytes_ -= batch.size();
  state_changed_.SignalAll();
  Write({&batch, 1});
}

void Requester::OnResponse(grpc::ByteBuffer& response) {
  {
    const absl::MutexLock lock(&mutex_);
    BeginCallbacks();
  }
  ResponseReader reader(response);
  for (wire::Field field; reader.Next(field);) {
    if (field.tag == BytesTag(v1::RequestStreamResponse::kRepliesFieldNumber))
      DeliverReply(field.bytes);
  }
  {
    const absl::MutexLock lock(&mutex_);
    EndCallbacks();
  }
  FlushDeferredWriters();
  ReadNext();
}

void Requester::DeliverReply(std::string_view tagged_reply) {
  Reply reply;
  Message message;
  uint64_t tag = 0;
  wire::FieldReader reader(tagged_reply);
  for (wire::Field field; reader.Next(field);) {
    if (field.tag == BytesTag(TaggedReply::kMessageFieldNumber)) {
      if (wire::MessageParser::Parse(field.bytes, message)) reply.message = &message;
    } else if (field.tag == VarintTag(TaggedReply::kTagFieldNumber)) {
      tag = field.value;
    } else if (field.tag == BytesTag(TaggedReply::kErrorFieldNumber)) {
      reply.status = DecodeItemError(field.bytes);
    } else if (field.tag == VarintTag(TaggedReply::kMoreFieldNumber)) {
      reply.more = field.value != 0;
    }
  }
  ReplyCallback callback;
  {
    const absl::MutexLock lock(&mutex_);
    if (tag >= slots_.size() || !slots_[tag].in_use) return;
    callback.swap(slots_[tag].callback);
    if (!reply.more) FreeSlot(tag);
  }
  if (callback) connection_->CatchExceptions([&] { callback(reply); }).IgnoreError();
  if (reply.more) {
    const absl::MutexLock lock(&mutex_);
    callback.swap(slots_[tag].callback);
  }
}

void Requester::FreeSlot(size_t tag) {
  slots_[tag].in_use = false;
  free_tags_.push_back(static_cast<uint32_t>(tag));
}

void Requester::OnClosed(const absl::Status& status) {
  // Collect the callbacks before `mutex_` is released, since a later request opens a new stream.
  std::vector<ReplyCallback> callbacks;
  for (Slot& slot : std::exchange(slots_, {})) {
    if (slot.callback) callbacks.push_back(std::move(slot.callback));
  }
  free_tags_.clear();
  SealBatch();
  ready_.clear();
  ready_bytes_ = 0;
  FailRequests(std::move(callbacks), closing_ ? MakeClientClosedError() : status);
}

void Requester::OnTimer() {
  state_changed_.SignalAll();
  if (closing_ || in_flight_count() == 0) return;
  StartTimer(kSweepInterval);
  // While a callback runs, replies that arrived in time may still be queued behind it.
  if (callback_thread_ != std::thread::id()) return;
  const MonotonicTime now = MonotonicTime::Now();
  std::vector<ReplyCallback> timed_out;
  for (Slot& slot : slots_) {
    if (!slot.callback) continue;
    if (slot.deadline == MonotonicTime::InfiniteFuture()) slot.deadline = now + slot.timeout;
    if (slot.deadline + (open() ? kTimeoutGracePeriod : absl::ZeroDuration()) <= now) {
      timed_out.push_back(std::exchange(slot.callback, nullptr));
    }
  }
  if (timed_out.empty()) return;
  RemoveTimedOutUnsentRequests();
  FailRequests(
      std::move(timed_out),
      open() ? wire::Error(wire::Reason::kRequestTimeout,
                           "the request timed out with no response from the gateway, which is "
                           "unreachable or blocked by a slow responder")
             : absl::UnavailableError(
                   absl::StrCat("the request timed out unsent: cannot reach a gateway at ",
                                connection_->options().address)));
}

// A request that has already failed with a timeout must not be sent after a reconnect.
void Requester::RemoveTimedOutUnsentRequests() {
  SealBatch();
  ready_bytes_ = 0;
  for (const grpc::Slice& batch : std::exchange(ready_, {})) {
    wire::FieldReader requests(AsStringView(batch));
    const char* start = requests.position();
    for (wire::Field request; requests.Next(request); start = requests.position()) {
      wire::FieldReader fields(request.bytes);
      wire::Field tag;
      while (fields.Next(tag) && tag.tag != VarintTag(TaggedRequest::kTagFieldNumber)) {
      }
      if (slots_[tag.value].callback) {
        buffer_.Append({start, requests.position()});
      } else {
        FreeSlot(tag.value);
      }
    }
    SealBatch();
  }
}

void Requester::FailRequests(std::vector<ReplyCallback> callbacks, const absl::Status& status) {
  BeginCallbacks();
  RunUnlocked([&] {
    for (const ReplyCallback& callback : std::exchange(callbacks, {})) {
      connection_->CatchExceptions([&] { callback({.status = status}); }).IgnoreError();
    }
  });
  EndCallbacks();
}

void Requester::BeginCallbacks() {
  ++callback_thread_count_;
  while (callback_thread_ != std::thread::id()) WaitForStateChange();
  callback_thread_ = std::this_thread::get_id();
}

void Requester::EndCallbacks() {
  --callback_thread_count_;
  callback_thread_ = {};
  state_changed_.SignalAll();
}

void Requester::Close() {
  const absl::MutexLock lock(&mutex_);
  closing_ = true;
  FireTimerNow();
  Cancel();
}

bool Requester::IsFinishedLocked() const {
  return closed() && !timer_running() && callback_thread_count_ == 0;
}

bool Requester::IsFinished() {
  const absl::MutexLock lock(&mutex_);
  return IsFinishedLocked();
}

void Requester::WaitUntilFinished() {
  const absl::MutexLock lock(&mutex_);
  while (!IsFinishedLocked()) WaitForStateChange();
}

BlockingRequester::BlockingRequester(std::shared_ptr<Connection> connection)
    : requester_(std::make_shared<Requester>(std::move(connection), events_.queue())) {}

BlockingRequester::~BlockingRequester() {
  requester_->Close();
  while (!requester_->IsFinished()) events_.Next().Dispatch();
}

absl::StatusOr<std::vector<OwnedMessage>> BlockingRequester::Request(
    const OutgoingMessage& message, const RequestOptions& options) {
  PrepareToBlock();
  // The stream may have ended since the last request.
  while (const std::optional<Completion> completion = events_.TryNext()) completion->Dispatch();
  struct {
    std::vector<OwnedMessage> replies;
    absl::Status failure;
    bool more = true;
  } outcome;
  const auto collect = [&outcome](const Reply& reply) {
    if (reply.message != nullptr) outcome.replies.emplace_back(*reply.message);
    outcome.failure = reply.status;
    outcome.more = reply.more;
  };
  if (absl::Status status = requester_->Send(message, collect, options); !status.ok()) {
    return status;
  }
  while (outcome.more) events_.Next().Dispatch();
  if (outcome.replies.empty()) {
    return outcome.failure.ok() ? absl::UnknownError("the gateway sent no reply") : outcome.failure;
  }
  return std::move(outcome.replies);
}

}  // namespace subgate::client
