// Scheduling for the components of the HTTP frontend. They all run on one event loop and use no
// locks. A call that waits for the disk or for NATS runs on the WorkerPool.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "server/util/clock.h"
#include "server/util/event_loop.h"

namespace subgate::websub {

struct Context;

using Task = std::function<void()>;
using StatusCallback = std::function<void(absl::Status)>;

// Creates callbacks that do nothing once the factory is destroyed. An object on the event loop
// holds one as a member, so that its callbacks can safely capture `this`.
class WeakCallbackFactory {
 public:
  explicit WeakCallbackFactory(const EventLoop& loop) : executor_(loop.executor()) {}
  WeakCallbackFactory(const WeakCallbackFactory&) = delete;

  // Returns a callback that runs `function` inline. It must be called on the event loop.
  template <typename Function>
  auto MakeWeak(Function function) const {
    return [token = std::weak_ptr(token_), function = std::move(function)](auto&&... arguments) {
      if (!token.expired()) function(std::forward<decltype(arguments)>(arguments)...);
    };
  }

  // Returns a callback that posts `function` to the event loop. It may be called on any thread.
  template <typename Function>
  auto BindToLoop(Function function) const {
    return [executor = executor_, callback = MakeWeak(std::move(function))](auto... arguments) {
      executor([callback, ... arguments = std::move(arguments)] { callback(arguments...); });
    };
  }

  // Disables all callbacks created so far.
  void InvalidateCallbacks() { token_ = std::make_shared<char>(); }

 private:
  Executor executor_;
  std::shared_ptr<char> token_ = std::make_shared<char>();
};

// Runs blocking tasks. The destructor waits for those that were posted.
class WorkerPool {
 public:
  ~WorkerPool();
  // Tasks with the same `key` run in order. Others can run in parallel, and so share an fsync.
  void Post(const std::string& key, Task task) const;

 private:
  std::array<EventLoop, 8> threads_;
};

// Runs one task on the event loop after a delay. The destructor cancels it.
class OneShotTimer {
 public:
  explicit OneShotTimer(const Context& context);
  ~OneShotTimer() { Cancel(); }

  // Replaces any pending task.
  void Start(absl::Duration delay, Task task);
  void Cancel();

 private:
  Clock& clock_;
  WeakCallbackFactory weak_factory_;
  Clock::Timer timer_;
};

}  // namespace subgate::websub
