#include "client/cpp/src/ack_sender.h"

#include <climits>
#include <utility>

#include "client/cpp/src/event_loop.h"
#include "client/cpp/src/proto_time.h"
#include "client/cpp/src/timer.h"
#include "wire/error.h"
#include "wire/fields.h"
#include "wire/text.h"

namespace subgate::client {
namespace {

constexpr size_t kMaxReasonBytes = 1024;

// A protobuf string must be UTF-8, so other bytes are escaped.
std::string SanitizeReason(std::string_view reason) {
  if (!wire::IsUtf8(reason)) return wire::Quote(reason);
  return std::string(wire::TruncateUtf8(reason, kMaxReasonBytes));
}

}  // namespace

// One AckRequest, retried until it gets a response or `retry_timeout` has elapsed.
class AckSender::Call : public EventOwner, public std::enable_shared_from_this<Call> {
 public:
  Call(std::shared_ptr<AckSender> ack_sender, grpc::Slice request)
      : ack_sender_(std::move(ack_sender)),
        connection_(*ack_sender_->connection_),
        request_(std::move(request)),
        deadline_(MonotonicTime::Now() + connection_.options().retry_timeout) {}

  void Start() {
    const absl::MutexLock lock(&mutex_);
    retry_timer_.MarkFired();
    call_.reset();
    context_ = connection_.CreateContext(deadline_ - MonotonicTime::Now());
    call_ = connection_.stub().PrepareUnaryCall(context_.get(), "/subgate.v1.PubSubService/Ack",
                                                grpc::ByteBuffer(&request_, 1), &GetSharedQueue());
    call_->StartCall();
    call_->Finish(&response_, &status_, finish_event_.Arm(shared_from_this()));
  }

  void Abort() {
    const absl::MutexLock lock(&mutex_);
    deadline_ = MonotonicTime::InfinitePast();
    retry_timer_.FireNow();
    if (context_ != nullptr) context_->TryCancel();
  }

 private:
  void HandleResponse() {
    absl::Status status;
    {
      const absl::MutexLock lock(&mutex_);
      status = connection_.ConvertStatus(status_, *context_);
      if (absl::IsUnavailable(status) && MonotonicTime::Now() < deadline_) {
        ++failure_count_;
        return retry_timer_.Start(ComputeBackoff(failure_count_), shared_from_this());
      }
    }
    v1::AckResponse response;
    if (status.ok() && response.ParseFromString(Flatten(response_))) {
      for (const v1::AckFailure& failure : response.failures()) {
        const absl::Status error = DecodeItemError(failure.error().SerializeAsString());
        // A stale ack_id is expected, for example when an extension arrives after the verdict.
        if (!HasReason(error, wire::Reason::kStaleAckId)) status.Update(error);
      }
    }
    if (!status.ok()) {
      connection_.ReportError(
          wire::WithPrefix("Ack failed, so messages may be redelivered: ", status));
    }
    ack_sender_->OnCallFinished(*this);
  }

  const std::shared_ptr<AckSender> ack_sender_;
  Connection& connection_;
  const grpc::Slice request_;
  grpc::ByteBuffer response_;
  grpc::Status status_;
  Event finish_event_{[this](bool) { HandleResponse(); }};

  absl::Mutex mutex_;
  MonotonicTime deadline_ ABSL_GUARDED_BY(mutex_);
  int failure_count_ ABSL_GUARDED_BY(mutex_) = 0;
  Timer retry_timer_ ABSL_GUARDED_BY(mutex_){GetSharedQueue(), [this](bool) { Start(); }};
  std::unique_ptr<grpc::ClientContext> context_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> call_ ABSL_GUARDED_BY(mutex_);
};

void AckSender::Add(std::string_view ack_id, const Verdict& verdict) {
  if (verdict.action == Verdict::Action::kAck) {
    return Append(v1::AckRequest::kAckIdsFieldNumber, ack_id);
  }
  v1::AckChange change;
  change.set_ack_id(std::string(ack_id));
  change.set_action(verdict.action == Verdict::Action::kNack ? v1::AckChange::ACTION_NACK
                                                             : v1::AckChange::ACTION_REJECT);
  change.set_reason(SanitizeReason(verdict.reason));
  if (verdict.delay) *change.mutable_delay() = ToProto(*verdict.delay);
  Append(v1::AckRequest::kChangesFieldNumber, change.SerializeAsString());
}

void AckSender::Add(std::string_view ack_id, v1::AckChange::Action action) {
  v1::AckChange change;
  change.set_ack_id(std::string(ack_id));
  change.set_action(action);
  Append(v1::AckRequest::kChangesFieldNumber, change.SerializeAsString());
}

void AckSender::Append(int field, std::string_view bytes) {
  const size_t size = wire::BytesFieldSize(bytes.size());
  const absl::MutexLock lock(&mutex_);
  if (buffer_.size() + size > kMaxBatchBytes) ready_.push_back(buffer_.Release());
  buffer_.Commit(wire::WriteBytesField(buffer_.Reserve(size), field, bytes));
}

void AckSender::Send(int max_calls) {
  for (;;) {
    std::shared_ptr<Call> call;
    {
      const absl::MutexLock lock(&mutex_);
      if (paused_ || active_call_count_ >= max_calls || (ready_.empty() && buffer_.empty())) return;
      if (ready_.empty()) ready_.push_back(buffer_.Release());
      call = std::make_shared<Call>(shared_from_this(), std::move(ready_.front()));
      ready_.pop_front();
      active_calls_.push_back(call.get());
      ++active_call_count_;
    }
    call->Start();
  }
}

void AckSender::OnCallFinished(Call& call) {
  {
    const absl::MutexLock lock(&mutex_);
    std::erase(active_calls_, &call);
    --active_call_count_;
    state_changed_.SignalAll();
  }
  Send(kMaxCalls);
}

void AckSender::PauseSending() {
  const absl::MutexLock lock(&mutex_);
  paused_ = true;
}

void AckSender::Drain() {
  {
    const absl::MutexLock lock(&mutex_);
    paused_ = false;
  }
  Send(INT_MAX);
  PrepareToBlock();
  const MonotonicTime deadline = MonotonicTime::Now() + connection_->options().timeout;
  const absl::MutexLock lock(&mutex_);
  while (!active_calls_.empty() && state_changed_.Wait(mutex_, deadline)) {
  }
  for (Call* call : active_calls_) call->Abort();
  while (!active_calls_.empty()) state_changed_.Wait(mutex_);
}

}  // namespace subgate::client
