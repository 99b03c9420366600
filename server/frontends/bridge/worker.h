// The base class of a bridge's jobs, such as one Kafka source. Each runs on its own EventLoop.
#pragma once

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "server/frontends/bridge/bridge.h"
#include "server/util/event_loop.h"

namespace subgate::bridges {

// The loop calls RunStep() after each call of waker(), and at least every 100 ms. A step polls
// everything that the worker waits for, so callbacks on other threads only call waker() and
// subclasses need no locks. A failed step is retried with backoff, without limit.
class Worker {
 public:
  explicit Worker(Bridge& bridge);
  // Destroy a worker only before Start(), or after the future of Stop() is ready.
  virtual ~Worker() = default;

  // Called from another thread, in this order.
  void Start();
  // Signals that the gateway is shutting down. The broker still accepts publishes.
  void BeginDrain();
  // The worker has the first half of `timeout` to finish pending work, and the rest to disconnect.
  std::future<void> Stop(absl::Duration timeout);

  // Blocks until `future` is ready, and returns true. Returns false after `timeout`, or once the
  // timeout of Stop() has expired. Every wait for a library or a remote server must use this.
  template <typename Result>
  bool WaitForFuture(const std::future<Result>& future, absl::Duration timeout) const {
    const absl::Time deadline = Now() + timeout;
    while (future.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready) {
      if (Now() >= deadline || absl::ToUnixNanos(Now()) >= stop_deadline_nanos_) return false;
    }
    return true;
  }

  // May be called on any thread, even after the worker is destroyed.
  const Waker& waker() const { return waker_; }
  Bridge& bridge() const { return bridge_; }
  EventLoop& loop() { return loop_; }
  absl::Time Now() const { return bridge_.context().environment.clock.Now(); }
  bool stopping() const { return stopping_; }

 protected:
  // Does a bounded amount of work, and calls waker() if more is ready. An error sets the state to
  // kDown, and is followed by Disconnect() and a backoff.
  virtual absl::Status RunStep() = 0;
  // Releases what RunStep() opened. It is also the last call before the worker stops.
  virtual void Disconnect() = 0;
  // Called instead of RunStep() during a backoff.
  virtual void RunBackoffStep() {}
  // Returns true if stopping now would abandon messages.
  virtual bool HasPendingWork() const = 0;

  void SetState(State state, const std::string& error = "");
  State state() const { return health_.state; }
  bool draining() const { return draining_; }

 private:
  void OnWake();

  Bridge& bridge_;
  Bridge::Health health_ = {.state = State::kConnecting};
  int failure_count_ = 0;
  absl::Time retry_time_ = absl::InfinitePast();
  absl::Time next_poll_time_ = absl::InfinitePast();
  absl::Time finish_deadline_ = absl::InfiniteFuture();
  // Stop() sets it directly, because the loop may be blocked in WaitForFuture().
  std::atomic<int64_t> stop_deadline_nanos_ = INT64_MAX;
  bool running_ = false;
  bool draining_ = false;
  bool stopping_ = false;
  std::promise<void> stopped_;
  Waker waker_;
  EventLoop loop_;  // Declared last, so that its thread ends before the other members.
};

using WorkerList = std::vector<std::unique_ptr<Worker>>;

}  // namespace subgate::bridges
