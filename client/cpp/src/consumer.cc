#include "client/cpp/src/consumer.h"

#include <deque>
#include <utility>

#include "client/cpp/src/ack_sender.h"
#include "client/cpp/src/proto_time.h"
#include "wire/fields.h"
#include "wire/message.h"

namespace subgate::client {
namespace {

// Reading pauses while more than this many bytes are queued for the handler.
constexpr size_t kMaxQueuedBytes = size_t{16} << 20;

v1::SubscribeRequest BuildSubscribeRequest(const ConsumeOptions& options) {
  v1::SubscribeRequest request;
  request.set_durable(options.durable);
  request.mutable_subjects()->Add(options.subjects.begin(), options.subjects.end());
  request.set_max_in_flight(options.max_in_flight);
  return request;
}

// Reads ahead of the handler, because it can extend the ack deadlines of only the messages that it
// has received.
class Consumer final : public Subscriber {
 public:
  Consumer(const std::shared_ptr<Connection>& connection, const ConsumeOptions& options,
           DurableHandler handler)
      : Subscriber(connection, BuildSubscribeRequest(options), options.max_messages),
        handler_(std::move(handler)),
        ack_sender_(std::make_shared<AckSender>(connection)) {}

 private:
  void OnResponse(grpc::ByteBuffer& response) override {
    BeginResponse();
    ResponseReader reader(response);
    wire::Field first;
    if (reader.Next(first) &&
        first.tag == wire::BytesTag(v1::SubscribeResponse::kNoticeFieldNumber)) {
      HandleNotice(first.bytes);
      return EndResponse();
    }
    const absl::MutexLock lock(&mutex_);
    if (detached_) return EndResponse();
    if (Message message; stream_ack_id_.empty() && message.Parse(first.bytes)) {
      stream_ack_id_ = message.ack_id();
    }
    queued_bytes_ += response.Length();
    queue_.emplace_back().Swap(&response);
    read_paused_ = queued_bytes_ > kMaxQueuedBytes;
    if (!read_paused_) EndResponse();
    extension_timer_.Start(extension_interval_, shared_from_this());
    if (!processing_ && !stopping()) ProcessQueue();
  }

  void OnNotice(const v1::Notice& notice, const std::optional<absl::Status>&) override {
    if (!notice.has_ack_wait()) return;
    const absl::MutexLock lock(&mutex_);
    extension_interval_ = std::max(FromProto(notice.ack_wait()) / 3, absl::Milliseconds(1));
  }

  void ProcessQueue() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    processing_ = true;
    while (!queue_.empty() && !stopping()) {
      ResponseReader reader(queue_.front());
      RunUnlocked([&] { HandleResponse(reader); });
      if (stopping()) break;
      handled_count_ = 0;
      if (!current_response_stale_.exchange(false)) {
        queued_bytes_ -= queue_.front().Length();
        queue_.pop_front();
      }
      ResumeReading();
    }
    processing_ = false;
    if (stopping()) OnStopping();
  }

  void ResumeReading() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!read_paused_) return;
    read_paused_ = false;
    EndResponse();
  }

  void HandleResponse(ResponseReader& reader) {
    const HandlerScope scope(*this);
    Message message;
    for (wire::Field field; !stopping() && !current_response_stale_ && reader.Next(field);) {
      if (field.tag != wire::BytesTag(wire::kRecordField) ||
          !wire::MessageParser::Parse(field.bytes, message)) {
        continue;
      }
      CountMessage();
      Verdict verdict;
      const absl::Status exception_status =
          connection_->CatchExceptions([&] { verdict = handler_(message); });
      if (!exception_status.ok()) verdict = Verdict::Nack(std::string(exception_status.message()));
      if (verdict.action == Verdict::Action::kStop) return Stop();
      handled_count_.store(handled_count_.load(std::memory_order_relaxed) + 1,
                           std::memory_order_release);
      // Send the last verdict together with ACTION_LEAVE. Otherwise the gateway would deliver
      // another message in between.
      if (stopping()) ack_sender_->PauseSending();
      ack_sender_->Add(message.ack_id(), verdict);
      if (ack_sender_->idle()) ack_sender_->Send(1);
    }
    ack_sender_->Send(AckSender::kMaxCalls);
  }

  void AddChangeForUnhandled(v1::AckChange::Action action) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    size_t skip_count =
        current_response_stale_ ? 0 : handled_count_.load(std::memory_order_acquire);
    Message message;
    for (const grpc::ByteBuffer& response : queue_) {
      ResponseReader reader(response);
      for (wire::Field field; reader.Next(field);) {
        if (field.tag != wire::BytesTag(wire::kRecordField)) continue;
        if (skip_count > 0) {
          --skip_count;
        } else if (wire::MessageParser::Parse(field.bytes, message)) {
          ack_sender_->Add(message.ack_id(), action);
        }
      }
    }
  }

  void ExtendAckDeadlines() {
    const absl::MutexLock lock(&mutex_);
    extension_timer_.MarkFired();
    if (detached_ || queue_.empty()) return;
    extension_timer_.Start(extension_interval_, shared_from_this());
    // While the sender is saturated, further extensions would only accumulate.
    if (ack_sender_->saturated()) return;
    AddChangeForUnhandled(v1::AckChange::ACTION_EXTEND);
    ack_sender_->Send(AckSender::kMaxCalls);
  }

  // The gateway has requeued the unacknowledged messages. The running handler's verdict is still
  // sent.
  void OnStreamLost() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    queue_.clear();
    queued_bytes_ = 0;
    stream_ack_id_.clear();
    current_response_stale_ = processing_;
  }

  void OnStopping() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (processing_ || detached_) return;
    detached_ = true;
    extension_timer_.FireNow();
    ack_sender_->PauseSending();
    if (!stream_ack_id_.empty()) ack_sender_->Add(stream_ack_id_, v1::AckChange::ACTION_LEAVE);
    AddChangeForUnhandled(v1::AckChange::ACTION_RELEASE);
    queue_.clear();
    ResumeReading();
    RunUnlocked([this] { ack_sender_->Drain(); });
    Finish();
  }

  void OnEnded() override { handler_ = nullptr; }

  DurableHandler handler_;
  const std::shared_ptr<AckSender> ack_sender_;
  // The number of messages in the first response of `queue_` that have a verdict.
  std::atomic<size_t> handled_count_ = 0;
  // The response being handled came from a closed stream and is no longer in `queue_`.
  std::atomic<bool> current_response_stale_ = false;

  std::deque<grpc::ByteBuffer> queue_ ABSL_GUARDED_BY(mutex_);
  size_t queued_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::string stream_ack_id_ ABSL_GUARDED_BY(mutex_);  // Any ack_id, for ACTION_LEAVE.
  bool read_paused_ ABSL_GUARDED_BY(mutex_) = false;
  bool processing_ ABSL_GUARDED_BY(mutex_) = false;
  bool detached_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Duration extension_interval_ ABSL_GUARDED_BY(mutex_) = absl::Seconds(10);
  Timer extension_timer_ ABSL_GUARDED_BY(mutex_){GetSharedQueue(),
                                                 [this](bool) { ExtendAckDeadlines(); }};
};

}  // namespace

std::shared_ptr<Subscriber> CreateConsumer(std::shared_ptr<Connection> connection,
                                           const ConsumeOptions& options, DurableHandler handler) {
  return std::make_shared<Consumer>(connection, options, std::move(handler));
}

}  // namespace subgate::client
