#include "client/cpp/src/subscriber.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "subgate/v1/pubsub.pb.h"
#include "wire/error.h"

namespace subgate::client {
namespace {

thread_local Subscriber* current_subscriber = nullptr;
constinit absl::Mutex wait_graph_mutex(absl::kConstInit);

}  // namespace

Subscriber::HandlerScope::HandlerScope(Subscriber& subscriber) { current_subscriber = &subscriber; }
Subscriber::HandlerScope::~HandlerScope() { current_subscriber = nullptr; }

Subscriber::Subscriber(std::shared_ptr<Connection> connection, const v1::SubscribeRequest& request,
                       int64_t max_messages)
    : Stream(std::move(connection), "/subgate.v1.PubSubService/Subscribe"),
      request_(request.SerializeAsString()),
      remaining_messages_(max_messages > 0 ? max_messages : INT64_MAX) {}

absl::Status Subscriber::Subscribe() {
  const absl::Duration timeout = connection_->options().timeout;
  const MonotonicTime deadline = MonotonicTime::Now() + timeout;
  {
    const absl::MutexLock lock(&mutex_);
    if (stopping()) return MakeClientClosedError();
    Open();
    StartTimer(connection_->options().heartbeat_timeout / 2);
    while (!confirmed_ && !stopping() && WaitForStateChange(deadline)) {
    }
    if (confirmed_) return absl::OkStatus();
    final_status_.Update(stopping() ? MakeClientClosedError()
                                    : connection_->MakeUnreachableError(timeout));
  }
  Stop();
  return Wait();
}

void Subscriber::Stop() {
  const absl::MutexLock lock(&mutex_);
  stopping_ = true;
  OnStopping();
}

absl::Status Subscriber::Wait() {
  Subscriber* const waiter = current_subscriber;
  if (waiter != nullptr) {
    const absl::MutexLock lock(&wait_graph_mutex);
    for (const Subscriber* node = this; node != nullptr; node = node->waiting_for_) {
      if (node == waiter) return absl::OkStatus();
    }
    waiter->waiting_for_ = this;
  }
  absl::Status final_status;
  {
    const absl::MutexLock lock(&mutex_);
    while (phase_ != Phase::kEnded) WaitForStateChange();
    final_status = final_status_;
  }
  if (waiter != nullptr) {
    const absl::MutexLock lock(&wait_graph_mutex);
    waiter->waiting_for_ = nullptr;
  }
  return final_status;
}

void Subscriber::EndResponse() {
  heartbeat_state_.store(HeartbeatState::kReceived, std::memory_order_relaxed);
  ReadNext();
}

void Subscriber::HandleNotice(std::string_view encoded) {
  v1::Notice notice;
  if (!notice.ParseFromArray(encoded.data(), static_cast<int>(encoded.size()))) return;
  std::optional<absl::Status> disconnect_status;
  if (notice.kind() == v1::Notice::KIND_SUBSCRIBED) {
    const absl::MutexLock lock(&mutex_);
    confirmed_ = true;
    disconnect_status.swap(disconnect_status_);
    state_changed_.SignalAll();
  }
  OnNotice(notice, disconnect_status);
}

void Subscriber::Finish() {
  if (phase_ != Phase::kRunning) return;
  phase_ = Phase::kFinishing;
  FireTimerNow();
  Cancel();
  EndIfDone();
}

void Subscriber::EndIfDone() {
  if (phase_ != Phase::kFinishing || !closed() || active_report_count_ > 0) return;
  phase_ = Phase::kEnding;
  RunUnlocked([this] {
    // The handler may own the subscription.
    Subscriber* const outer = std::exchange(current_subscriber, this);
    OnEnded();
    current_subscriber = outer;
  });
  phase_ = Phase::kEnded;
  state_changed_.SignalAll();
}

void Subscriber::OnWritable() {
  if (request_sent_) return;
  request_sent_ = true;
  Write({&request_, 1}, /*last=*/true);
}

absl::Status Subscriber::DiagnoseClose(const absl::Status& status) {
  if (heartbeat_timed_out_) {
    heartbeat_timed_out_ = false;
    return absl::UnavailableError(
        absl::StrCat("the gateway sent nothing for ",
                     absl::FormatDuration(connection_->options().heartbeat_timeout)));
  }
  // gRPC cannot deliver a status to a client that has stopped reading, so the gateway cancels.
  if (absl::IsCancelled(status) && ReasonOf(status).empty()) {
    return wire::Error(wire::Reason::kSlowSubscriber,
                       "the gateway cancelled the stream, as it does when a handler is too slow");
  }
  return status;
}

bool Subscriber::ShouldReconnect(const absl::Status& cause) const {
  if (!confirmed_) return absl::IsUnavailable(cause);
  // If the token of a working stream is revoked, `token_file` may contain its replacement.
  const bool token_may_have_rotated = absl::IsUnauthenticated(cause) && !disconnect_status_ &&
                                      !connection_->options().token_file.empty();
  return IsTransient(cause) || absl::IsResourceExhausted(cause) || token_may_have_rotated;
}

void Subscriber::OnClosed(const absl::Status& status) {
  request_sent_ = false;
  OnStreamLost();
  if (stopping()) return EndIfDone();

  const absl::Status cause = DiagnoseClose(status);
  absl::Status error_to_report;
  if (ShouldReconnect(cause)) {
    if (confirmed_ && !disconnect_status_) {
      disconnect_status_ = cause;
      error_to_report =
          wire::WithPrefix("a subscription was disconnected and is reconnecting: ", cause);
    }
    Open();
  } else {
    final_status_ = cause;
    stopping_ = true;
    if (confirmed_) error_to_report = wire::WithPrefix("a subscription has ended: ", cause);
  }
  if (!error_to_report.ok()) {
    ++active_report_count_;
    RunUnlocked([&] {
      const HandlerScope scope(*this);
      connection_->ReportError(error_to_report);
    });
    --active_report_count_;
  }
  if (stopping()) OnStopping();
  EndIfDone();
}

void Subscriber::OnTimer() {
  if (phase_ != Phase::kRunning) return;
  StartTimer(connection_->options().heartbeat_timeout / 2);
  HeartbeatState state = HeartbeatState::kReceived;
  if (!open() || heartbeat_state_.compare_exchange_strong(state, HeartbeatState::kSilent) ||
      state == HeartbeatState::kProcessing) {
    silent_interval_count_ = 0;
    return;
  }
  // The timer interval is half of `heartbeat_timeout`.
  ++silent_interval_count_;
  if (silent_interval_count_ == 2) {
    silent_interval_count_ = 0;
    heartbeat_timed_out_ = true;
    Cancel();
  }
}

}  // namespace subgate::client
