#include "server/frontends/grpc/call.h"

#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/frontends/grpc/buffers.h"
#include "server/frontends/grpc/tls.h"
#include "server/util/check.h"
#include "server/util/status_macros.h"
#include "wire/error.h"

namespace subgate {
namespace {

// The bits of Call::pending_events_.
constexpr uint32_t GetCompletedBit(int operation) { return 1U << operation; }
constexpr uint32_t GetFailedBit(int operation) { return 1U << (operation + 8); }
constexpr uint32_t kWokenBit = 1U << 16;
constexpr uint32_t kStrandLockedBit = 1U << 17;

// Estimates of the bytes that HTTP/2 adds to a call, and to each later request of a stream.
constexpr size_t kCallFramingBytes = 512;
constexpr size_t kRequestFramingBytes = 16;

}  // namespace

Call::Call(MethodState& method)
    : method_(method), frontend_(method.registry().frontend()), registry_(&method.registry()) {
  for (uint8_t operation = 0; operation < kOperationCount; ++operation) {
    tags_[operation].call = this;
    tags_[operation].operation = static_cast<Operation>(operation);
  }
}

void Call::StartAccepting() {
  self_ = shared_from_this();
  context_.AsyncNotifyWhenDone(StartOperation(kClose));
  Accept();
}

void Call::RequestCall(grpc::ByteBuffer* request,
                       grpc::internal::ServerAsyncStreamingInterface& stream) {
  method_.RequestCall(context_, request, stream, registry_->loop().queue(),
                      StartOperation(kAccept));
}

void* Call::StartOperation(Operation operation) {
  SUBGATE_DCHECK(!IsInFlight(operation));
  in_flight_mask_ |= GetCompletedBit(operation);
  return static_cast<CompletionTag*>(&tags_[operation]);
}

void Call::OperationTag::OnComplete(bool ok) {
  call->PostEvents(GetCompletedBit(operation) | (ok ? 0 : GetFailedBit(operation)));
}

void Call::Wake() {
  const bool was_scheduled = wake_scheduled_.exchange(true);
  if (!was_scheduled) registry_->loop().DeferWake(shared_from_this());
}

void Call::WakeInline() {
  if (CompletionQueueLoop::IsLoopThread()) {
    Wake();
  } else {
    PostEvents(kWokenBit);
  }
}

std::function<void()> Call::MakeWaker() {
  return [weak_self = weak_from_this()] {
    if (const std::shared_ptr<Call> self = weak_self.lock()) self->Wake();
  };
}

void Call::RunDeferredWake() {
  wake_scheduled_ = false;
  PostEvents(kWokenBit);
}

void Call::PostEvents(uint32_t events) {
  const uint32_t previous = pending_events_.fetch_or(events | kStrandLockedBit);
  if ((previous & kStrandLockedBit) != 0) return;
  std::shared_ptr<Call> last_reference;  // Keeps the call alive until the strand is unlocked.
  while (true) {
    HandleEvents(pending_events_.exchange(kStrandLockedBit));
    if (in_flight_mask_ == 0 && self_ != nullptr) last_reference = std::move(self_);
    uint32_t no_events = kStrandLockedBit;
    if (pending_events_.compare_exchange_strong(no_events, 0)) return;
  }
}

void Call::HandleEvents(uint32_t events) {
  const auto has_completed = [&](Operation kind) { return (events & GetCompletedBit(kind)) != 0; };
  const auto has_failed = [&](Operation kind) { return (events & GetFailedBit(kind)) != 0; };
  in_flight_mask_ &= ~events;
  if (has_failed(kAccept)) {
    in_flight_mask_ = 0;  // gRPC does not complete kClose for a call that never started.
    return;
  }
  if (has_completed(kAccept)) OnAccepted();
  // A request that arrived together with the client's cancellation is still processed.
  if (has_completed(kRead) && IsRunning()) OnReadDone(!has_failed(kRead));
  if (accepted_ && !closed_ && (!IsInFlight(kClose) || has_failed(kWrite))) Close();
  if (has_completed(kWrite) && IsRunning()) OnWriteDone();
  if (IsRunning()) Advance((events & kWokenBit) != 0);
}

void Call::OnAccepted() {
  accepted_ = true;
  start_time_ = clock().Now();
  registry_->OnCallOpened(*this);
  absl::Status status = CheckCallLimit(method_.RecordCallStart());
  if (status.ok()) status = Authenticate();
  if (status.ok()) {
    OnStart();
  } else {
    Finish(status);
  }
  // Sends an immediate response first, so that creating the next Call does not delay it.
  if (IsRunning()) Advance(false);
  registry_->AcceptNextCall(method_);
}

absl::Status Call::CheckCallLimit(int open_call_count) const {
  const size_t max_calls = frontend_.options.max_calls;
  if (std::cmp_less_equal(open_call_count, max_calls)) return absl::OkStatus();
  return wire::Error(
      wire::Reason::kLimitReached,
      absl::StrCat("the gateway has reached its limit of ", max_calls, " open ",
                   method_.method().name, " calls; close some or raise --max-calls"));
}

absl::Status Call::Authenticate() {
  const MethodRole role = method_.method().role;
  if (role == MethodRole::kHealth || role == MethodRole::kReflection) return absl::OkStatus();
  const TlsMaterial* const tls = frontend_.options.tls.get();
  const bool mutual_tls = tls != nullptr && !tls->files.client_ca.empty();
  absl::StatusOr<std::shared_ptr<Principal>> principal = frontend_.authenticator.Authenticate(
      ListenerType::kGrpc, GetCredentials(context_, mutual_tls));
  SUBGATE_RETURN_IF_ERROR(principal.status());
  principal_ = *std::move(principal);
  return absl::OkStatus();
}

void Call::Close() {
  closed_ = true;
  if (!final_code_) {
    context_.TryCancel();
    const bool expired = context_.deadline() <= std::chrono::system_clock::now();
    final_code_ = expired ? absl::StatusCode::kDeadlineExceeded : absl::StatusCode::kCancelled;
  }
  OnClose();
  method_.RecordCallEnd(*final_code_, clock().Now() - start_time_);
  registry_->OnCallClosed(*this);
}

Bytes Call::ConsumeRequest(grpc::ByteBuffer& buffer) {
  const size_t framing_bytes = peer_port_ ? kRequestFramingBytes : kCallFramingBytes;
  if (!peer_port_) peer_port_ = ReceivedByteCounters::ParsePeerPort(context_.peer());
  frontend_.received_bytes.Add(*peer_port_, buffer.Length() + framing_bytes);
  Bytes request = FlattenBuffer(buffer, environment().memory);
  CompletionQueueLoop::CountInputBytes(request.size());
  return request;
}

grpc::Status Call::PrepareFinish(const absl::Status& status) {
  SUBGATE_DCHECK(IsRunning() && !IsInFlight(kWrite));
  final_code_ = status.code();
  return frontend_.errors.EncodeCallStatus(status, context_);
}

}  // namespace subgate
