// PubSubService.Subscribe.
#include <grpcpp/support/async_stream.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "server/broker/proto_conversion.h"
#include "server/frontends/grpc/buffers.h"
#include "server/frontends/grpc/call.h"
#include "server/frontends/grpc/request_parsing.h"
#include "server/util/random.h"
#include "server/util/status_macros.h"
#include "subgate/v1/pubsub.pb.h"

namespace subgate {
namespace {

// After the broker ends a subscription, the client has this long to read the write in flight and
// the status. The call is then cancelled.
constexpr absl::Duration kFinalWriteTimeout = absl::Seconds(5);
// The same, when the write holds memory that the budget needs.
constexpr absl::Duration kOverBudgetFinalWriteTimeout = absl::Milliseconds(500);
// The longest time between the DRAINING notice of --max-stream-age and the end of the stream. It
// equals the default ack_wait.
constexpr absl::Duration kMaxAgeGracePeriod = absl::Seconds(30);

// Chooses the size of a subscriber's responses. A completed write is the subscriber's sign of
// liveness, so a slow one gets small responses. A fast one gets large responses, but only after it
// has read more bytes than the network's buffers can absorb.
class ResponseSizePolicy {
 public:
  size_t max_bytes() const { return max_bytes_; }

  void ObserveWrite(size_t bytes, absl::Duration duration) {
    if (duration > kSlowWriteDuration) {
      max_bytes_ = kSmallBytes;
      fast_write_bytes_ = 0;
      return;
    }
    fast_write_bytes_ += bytes;
    if (fast_write_bytes_ > kLargeThresholdBytes) {
      max_bytes_ = kLargeBytes;
    } else if (fast_write_bytes_ > kDefaultThresholdBytes) {
      max_bytes_ = kDefaultBytes;
    }
  }

 private:
  static constexpr size_t kSmallBytes = size_t{8} << 10;
  static constexpr size_t kDefaultBytes = size_t{64} << 10;
  static constexpr size_t kLargeBytes = size_t{512} << 10;
  static constexpr size_t kDefaultThresholdBytes = size_t{1} << 20;
  static constexpr size_t kLargeThresholdBytes = size_t{8} << 20;
  static constexpr absl::Duration kSlowWriteDuration = absl::Milliseconds(500);

  size_t max_bytes_ = kDefaultBytes;
  size_t fast_write_bytes_ = 0;  // Since the last slow write.
};

class SubscribeCall final : public Call {
 public:
  static constexpr MethodType kMethodType = MethodType::kServerStream;

  explicit SubscribeCall(MethodState& method) : Call(method), writer_(&context()) {}

 private:
  void Accept() override { RequestCall(&request_, writer_); }

  void OnStart() override {
    last_write_time_ = clock().Now();
    const absl::Duration max_age = frontend().options.max_stream_age;
    if (max_age > absl::ZeroDuration()) {
      // Up to 10% of jitter keeps subscribers that connected together from reconnecting together.
      const absl::Duration jitter =
          max_age * static_cast<int64_t>(GenerateSecureRandom() % 100) / 1000;
      max_age_time_ = last_write_time_ + max_age - jitter;
    }
    if (const absl::Status status = OpenSubscription(); !status.ok()) Finish(status);
  }

  absl::Status OpenSubscription() {
    SUBGATE_RETURN_IF_ERROR(frontend().drain.CheckBefore(DrainPhase::kNotifying));
    v1::SubscribeRequest request;
    SUBGATE_RETURN_IF_ERROR(ParseRequest(ConsumeRequest(request_).view(), request));
    if (!v1::Overflow_IsValid(request.overflow())) {
      return MakeUnknownEnumError("overflow", request.overflow());
    }
    absl::StatusOr<std::unique_ptr<Subscription>> subscription =
        principal()->Subscribe({.patterns = {request.subjects().begin(), request.subjects().end()},
                                .queue_group = request.queue_group(),
                                .durable = request.durable(),
                                .drop_oldest = request.overflow() == v1::OVERFLOW_DROP_OLDEST,
                                .max_in_flight = request.max_in_flight(),
                                .peer = context().peer()},
                               MakeWaker());
    SUBGATE_RETURN_IF_ERROR(subscription.status());
    subscription_ = *std::move(subscription);
    is_durable_ = !request.durable().empty();
    return absl::OkStatus();
  }

  void OnWriteDone() override {
    const absl::Time now = clock().Now();
    size_policy_.ObserveWrite(last_write_bytes_, now - last_write_time_);
    last_write_time_ = now;
  }

  void Advance(bool /*woken*/) override {
    if (IsInFlight(kWrite)) {
      EnforceFinalWriteTimeout();
      return;
    }
    const DrainPhase phase = frontend().drain.phase();
    const bool reached_max_age = max_age_time_ != absl::InfiniteFuture() && sent_subscribed_ &&
                                 clock().Now() >= max_age_time_;
    if ((reached_max_age || phase >= DrainPhase::kNotifying) && sent_subscribed_ &&
        !sent_draining_) {
      sent_draining_ = true;
      WriteNotice(v1::Notice::KIND_DRAINING);
      return;
    }
    if (reached_max_age && clock().Now() >= GetMaxAgeDeadline()) {
      Finish(wire::Error(wire::Reason::kStreamAge,
                         "the subscription has reached --max-stream-age; subscribe again"));
      return;
    }
    // During the grace period, a durable's consumer gets no new messages. It can acknowledge those
    // in flight, so that the end of the stream costs no delivery attempt.
    Delivery delivery = reached_max_age && is_durable_
                            ? Delivery{.end = subscription_->ended()}
                            : subscription_->Dequeue(size_policy_.max_bytes());
    if (!delivery.end.ok()) {
      Finish(delivery.end);
    } else if (delivery.notice) {
      WriteBrokerNotice(*delivery.notice);
    } else if (!delivery.records.empty()) {
      WriteRecords(std::move(delivery));
    } else if (phase >= DrainPhase::kClosing) {
      Finish(frontend().drain.CheckBefore(DrainPhase::kClosing));
    } else {
      SendOrScheduleHeartbeat();
    }
  }

  // A stalled subscriber's write never completes, and gRPC sends no status during a write.
  void EnforceFinalWriteTimeout() {
    if (cancel_time_ == absl::InfiniteFuture()) {
      const absl::Status end_status = subscription_->ended();
      if (end_status.ok()) return;
      const bool over_budget = wire::HasReason(end_status, wire::Reason::kMemoryBudget);
      cancel_time_ =
          clock().Now() + (over_budget ? kOverBudgetFinalWriteTimeout : kFinalWriteTimeout);
      SetTimer(cancel_time_);
    } else if (clock().Now() >= cancel_time_) {
      Cancel();
    }
  }

  // Sets the timer only after it has expired, so that a write does not have to reset it.
  void SendOrScheduleHeartbeat() {
    const absl::Time now = clock().Now();
    if (timer_.when > now) return;
    const absl::Time heartbeat_time = last_write_time_ + frontend().options.heartbeat;
    if (heartbeat_time > now) {
      SetTimer(std::min(heartbeat_time, now < max_age_time_ ? max_age_time_ : GetMaxAgeDeadline()));
    } else {
      WriteNotice(v1::Notice::KIND_HEARTBEAT);
    }
  }

  absl::Time GetMaxAgeDeadline() const {
    return max_age_time_ + std::min(frontend().options.max_stream_age, kMaxAgeGracePeriod);
  }

  void SetTimer(absl::Time time) {
    clock().Cancel(timer_);
    timer_ = clock().At(time, MakeWaker());
  }

  void WriteRecords(Delivery delivery) {
    const grpc::ByteBuffer response = MoveToBuffer(std::move(delivery.records));
    frontend().sent_messages.Add(static_cast<int64_t>(delivery.message_count));
    frontend().sent_bytes.Add(static_cast<int64_t>(response.Length()));
    WriteResponse(response);
  }

  void WriteBrokerNotice(const Notice& notice) {
    v1::Notice fields;
    switch (notice.kind) {
      case Notice::Kind::kSubscribed:
        sent_subscribed_ = true;
        if (notice.ack_wait > absl::ZeroDuration()) {
          SetTime(notice.ack_wait, fields.mutable_ack_wait());
        }
        WriteNotice(v1::Notice::KIND_SUBSCRIBED, std::move(fields));
        break;
      case Notice::Kind::kDropped:
        fields.set_dropped_count(notice.dropped_count);
        WriteNotice(v1::Notice::KIND_DROPPED, std::move(fields));
        break;
      case Notice::Kind::kGap:
        WriteNotice(v1::Notice::KIND_GAP);
        break;
    }
  }

  void WriteNotice(v1::Notice::Kind kind, v1::Notice fields = {}) {
    fields.set_kind(kind);
    v1::SubscribeResponse response;
    *response.mutable_notice() = std::move(fields);
    WriteResponse(MoveToBuffer(response.SerializeAsString()));
  }

  void WriteResponse(const grpc::ByteBuffer& response) {
    last_write_bytes_ = response.Length();
    last_write_time_ = clock().Now();
    writer_.Write(response, StartOperation(kWrite));
  }

  void Finish(const absl::Status& status) override {
    writer_.Finish(PrepareFinish(status), StartOperation(kFinish));
    subscription_.reset();
  }

  void OnClose() override {
    clock().Cancel(timer_);
    subscription_.reset();
  }

  grpc::ByteBuffer request_;
  grpc::ServerAsyncWriter<grpc::ByteBuffer> writer_;
  std::unique_ptr<Subscription> subscription_;
  ResponseSizePolicy size_policy_;
  size_t last_write_bytes_ = 0;
  absl::Time last_write_time_;  // Its start while it is in flight, and then its end.
  absl::Time cancel_time_ = absl::InfiniteFuture();
  absl::Time max_age_time_ = absl::InfiniteFuture();
  Clock::Timer timer_;
  bool is_durable_ = false;
  bool sent_subscribed_ = false;
  bool sent_draining_ = false;
};

}  // namespace

std::vector<Method> GetSubscribeMethods() {
  return {MakeMethod<SubscribeCall>(kPubSubServiceName, "Subscribe", MethodRole::kSubscriber)};
}

}  // namespace subgate
