// The threads on which the store's parts run. All keep real time, whatever the gateway's clock is.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "server/util/clock.h"
#include "server/util/mutex.h"

namespace subgate::nats::js {

// Runs tasks in order, on one thread. They must not block. Thread-safe.
class Loop {
 public:
  // False, and it drops `task`, once Stop() has been called.
  bool Post(std::function<void()> task) { return After(absl::ZeroDuration(), std::move(task)); }
  bool After(absl::Duration delay, std::function<void()> task) {
    const Lock lock(mutex_);
    if (clock_ != nullptr) clock_->After(delay, std::move(task));
    return clock_ != nullptr;
  }
  // Waits for `task`. Not for the loop's own thread, and not after Stop().
  void Run(const std::function<void()>& task);
  // Runs all that was posted, and drops what is due later. Not for the loop's own thread.
  void Stop();

 private:
  Mutex mutex_;
  std::unique_ptr<Clock> clock_ ABSL_GUARDED_BY(mutex_) = NewSystemClock();
};

// Wakes a thread that has work, and tells it when to end. Thread-safe.
class Bell {
 public:
  void Ring() { Set(rung_); }
  void Stop() { Set(stopped_); }
  // Waits for a ring since the last call, for `timeout` at most. False once it is stopped.
  bool Wait(absl::Duration timeout);
  // The same, but rings do not end it.
  bool Sleep(absl::Duration time);
  bool stopped() { return !Sleep(absl::ZeroDuration()); }

 private:
  void Set(bool& flag);

  std::mutex mutex_;
  std::condition_variable changed_;
  bool rung_ = false;
  bool stopped_ = false;
};

// Runs tasks that block, several at a time. Thread-safe.
class Pool {
 public:
  explicit Pool(int threads);
  ~Pool() { Stop(); }

  void Post(std::function<void()> task);
  // Waits for the tasks that have begun, and drops the others and all later ones.
  void Stop();

 private:
  void Work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool stopped_ = false;
  std::vector<std::thread> threads_;
};

// Waits for the callback that `start` is given, and returns its argument.
template <typename Result>
Result Await(const auto& start) {
  const auto result = std::make_shared<std::promise<Result>>();
  std::future<Result> ready = result->get_future();
  start([result](Result value) { result->set_value(std::move(value)); });
  return ready.get();
}

}  // namespace subgate::nats::js
