#include "client/cpp/src/live_subscriber.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/src/buffers.h"
#include "subgate/v1/pubsub.pb.h"
#include "wire/fields.h"
#include "wire/message.h"

namespace subgate::client {
namespace {

v1::SubscribeRequest BuildSubscribeRequest(const SubscribeOptions& options) {
  v1::SubscribeRequest request;
  request.mutable_subjects()->Add(options.subjects.begin(), options.subjects.end());
  request.set_queue_group(options.queue_group);
  if (options.drop_oldest) request.set_overflow(v1::OVERFLOW_DROP_OLDEST);
  return request;
}

// Reads the next response only after the handler has processed the previous one, so a slow handler
// applies backpressure to publishers.
class LiveSubscriber final : public Subscriber {
 public:
  LiveSubscriber(std::shared_ptr<Connection> connection, SubscribeOptions options,
                 MessageHandler handler)
      : Subscriber(std::move(connection), BuildSubscribeRequest(options), options.max_messages),
        handler_(std::move(handler)),
        on_gap_(std::move(options.on_gap)) {}

 private:
  void OnResponse(grpc::ByteBuffer& response) override {
    BeginResponse();
    {
      const HandlerScope scope(*this);
      ResponseReader reader(response);
      // After an exception, resume with the next message.
      while (!connection_->CatchExceptions([&] { HandleResponse(reader); }).ok()) {
      }
    }
    FlushDeferredWriters();
    if (stopping()) Stop();
    EndResponse();
  }

  void HandleResponse(ResponseReader& reader) {
    Message message;
    for (wire::Field field; !stopping() && reader.Next(field);) {
      if (field.tag == wire::BytesTag(wire::kRecordField) &&
          wire::MessageParser::Parse(field.bytes, message)) {
        CountMessage();
        handler_(message);
      } else if (field.tag == wire::BytesTag(v1::SubscribeResponse::kNoticeFieldNumber)) {
        HandleNotice(field.bytes);
      }
    }
  }

  void OnNotice(const v1::Notice& notice,
                const std::optional<absl::Status>& disconnect_status) override {
    Gap gap;
    if (disconnect_status) {
      gap.cause = absl::IsResourceExhausted(*disconnect_status) ? Gap::Cause::kTooSlow
                                                                : Gap::Cause::kReconnected;
      gap.description = absl::StrCat(
          "subscribed again, so messages may have been missed. The stream had ended with: ",
          disconnect_status->message());
    } else if (notice.kind() == v1::Notice::KIND_DROPPED) {
      gap.cause = Gap::Cause::kDropped;
      gap.dropped_count = notice.dropped_count();
      gap.description =
          absl::StrCat(gap.dropped_count, " messages were dropped: the subscriber fell behind");
    } else if (notice.kind() == v1::Notice::KIND_GAP) {
      gap.cause = Gap::Cause::kOutage;
      gap.description =
          "messages may have been missed: the gateway lost its connection to NATS or Redis";
    } else {
      return;
    }
    if (on_gap_) {
      on_gap_(gap);
    } else {
      connection_->ReportError(absl::DataLossError(gap.description));
    }
  }

  void OnStopping() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { Finish(); }

  void OnEnded() override {
    handler_ = nullptr;
    on_gap_ = nullptr;
  }

  MessageHandler handler_;
  std::function<void(const Gap&)> on_gap_;
};

}  // namespace

std::shared_ptr<Subscriber> CreateLiveSubscriber(std::shared_ptr<Connection> connection,
                                                 SubscribeOptions options, MessageHandler handler) {
  return std::make_shared<LiveSubscriber>(std::move(connection), std::move(options),
                                          std::move(handler));
}

}  // namespace subgate::client
