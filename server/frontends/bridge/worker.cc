#include "server/frontends/bridge/worker.h"

#include <utility>

#include "server/util/backoff.h"

namespace subgate::bridges {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(100);
constexpr absl::Duration kMinBackoff = absl::Milliseconds(100);
constexpr absl::Duration kMaxBackoff = absl::Seconds(5);
// After this long without a failure, the backoff restarts at kMinBackoff.
constexpr absl::Duration kBackoffResetTime = absl::Seconds(30);

}  // namespace

Worker::Worker(Bridge& bridge) : bridge_(bridge) {
  // Calls that arrive before the posted task starts share that task.
  waker_ = [this, executor = loop_.executor(), posted = std::make_shared<std::atomic<bool>>()] {
    if (posted->exchange(true)) return;
    executor([this, posted] {
      *posted = false;
      OnWake();
    });
  };
  bridge_.SetHealth(this, health_);
}

void Worker::Start() {
  loop_.Post([this] {
    running_ = true;
    OnWake();
  });
}

void Worker::BeginDrain() {
  loop_.Post([this] { draining_ = true; });
}

std::future<void> Worker::Stop(absl::Duration timeout) {
  std::future<void> stopped = stopped_.get_future();
  const absl::Time now = Now();
  stop_deadline_nanos_ = absl::ToUnixNanos(now + timeout);
  loop_.Post([this, finish_deadline = now + timeout / 2] {
    draining_ = true;
    stopping_ = true;
    finish_deadline_ = finish_deadline;
    OnWake();
  });
  return stopped;
}

void Worker::SetState(State state, const std::string& error) {
  if (state == health_.state && error == health_.error) return;
  health_ = {state, error};
  bridge_.SetHealth(this, health_);
}

void Worker::OnWake() {
  if (!running_) return;
  if (const absl::Time now = Now(); now >= next_poll_time_) {
    next_poll_time_ = now + kPollInterval;
    bridge_.context().environment.clock.At(next_poll_time_, waker_);
  }
  if (Now() < retry_time_) {
    RunBackoffStep();
  } else if (const absl::Status status = RunStep(); !status.ok()) {
    SetState(State::kDown, std::string(status.message()));
    Disconnect();
    failure_count_ = Now() > retry_time_ + kBackoffResetTime ? 1 : failure_count_ + 1;
    retry_time_ = Now() + ComputeBackoff(failure_count_, kMinBackoff, kMaxBackoff);
  }
  if (!stopping_ || (HasPendingWork() && Now() < finish_deadline_)) return;
  running_ = false;
  Disconnect();
  stopped_.set_value();
}

}  // namespace subgate::bridges
