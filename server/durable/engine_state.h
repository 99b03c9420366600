// The engine lock, and the state that all durables of one engine share.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "server/broker/broker.h"
#include "server/durable/window_budget.h"

namespace subgate::durable {

// One mutex guards many objects, and clang's thread-safety analysis cannot prove that their
// references to it are equal. The annotations therefore name this tag, which EngineLock acquires.
class ABSL_LOCKABLE EngineMutexTag {};
inline EngineMutexTag engine_mutex;

// Marks a function that requires an EngineLock, and a member that the lock guards.
#define SUBGATE_ENGINE_LOCKED ABSL_EXCLUSIVE_LOCKS_REQUIRED(::subgate::durable::engine_mutex)
#define SUBGATE_ENGINE_GUARDED ABSL_GUARDED_BY(::subgate::durable::engine_mutex)

// One instant on both clocks. Times in memory are monotonic, and stored times are wall times.
struct ClockSnapshot {
  absl::Time monotonic;
  absl::Time wall;
};

// The numbers of messages since the server started.
struct DeliveryCounters {
  int64_t delivered = 0;
  int64_t redelivered = 0;
  int64_t acknowledged = 0;
  int64_t dead_lettered = 0;
  int64_t dropped = 0;
};

// Must be owned by a shared_ptr, because timers refer to it weakly.
class EngineState : public std::enable_shared_from_this<EngineState> {
 public:
  using Task = std::move_only_function<void()>;

  explicit EngineState(const Environment& environment, const WindowLimits& window_limits = {})
      : environment_(environment), window_budget_(window_limits) {}

  const Environment& environment() const { return environment_; }
  Clock& clock() const { return environment_.clock; }
  ClockSnapshot ReadClocks() const { return {clock().Now(), clock().WallTime()}; }

  // Runs `task` on this thread after the current EngineLock has unlocked. Wake-ups, log lines and
  // callbacks go through here.
  void RunAfterUnlock(Task task) SUBGATE_ENGINE_LOCKED { deferred_.push_back(std::move(task)); }
  // Runs `task` under the engine lock at `time`, unless the engine is stopping by then.
  Clock::Timer RunAt(absl::Time time, std::function<void()> task);

  // While draining, consumers receive no messages, and unacknowledged ones are not charged.
  bool draining() const SUBGATE_ENGINE_LOCKED { return draining_; }
  void BeginDrain() SUBGATE_ENGINE_LOCKED { draining_ = true; }
  bool stopping() const SUBGATE_ENGINE_LOCKED { return stopping_; }
  void BeginStop() SUBGATE_ENGINE_LOCKED { stopping_ = true; }

  // The totals that count against `max_backlog_bytes` and `max_callback_backlog_bytes`.
  int64_t backlog_bytes() const SUBGATE_ENGINE_LOCKED { return backlog_bytes_; }
  int64_t callback_backlog_bytes() const SUBGATE_ENGINE_LOCKED { return callback_backlog_bytes_; }
  void AddBacklogBytes(int64_t delta) SUBGATE_ENGINE_LOCKED { backlog_bytes_ += delta; }
  void AddCallbackBacklogBytes(int64_t delta) SUBGATE_ENGINE_LOCKED {
    callback_backlog_bytes_ += delta;
  }

  WindowBudget& window_budget() SUBGATE_ENGINE_LOCKED { return window_budget_; }
  // The durables of all callbacks share these counters, as they share one metric label.
  DeliveryCounters& callback_counters() SUBGATE_ENGINE_LOCKED { return callback_counters_; }

 private:
  friend class EngineLock;

  const Environment environment_;
  std::mutex mutex_;
  std::vector<Task> deferred_ SUBGATE_ENGINE_GUARDED;
  bool draining_ SUBGATE_ENGINE_GUARDED = false;
  bool stopping_ SUBGATE_ENGINE_GUARDED = false;
  int64_t backlog_bytes_ SUBGATE_ENGINE_GUARDED = 0;
  int64_t callback_backlog_bytes_ SUBGATE_ENGINE_GUARDED = 0;
  WindowBudget window_budget_ SUBGATE_ENGINE_GUARDED;
  DeliveryCounters callback_counters_ SUBGATE_ENGINE_GUARDED;
};

// Holds the engine lock. Its destructor unlocks and then runs the tasks of RunAfterUnlock().
class ABSL_SCOPED_LOCKABLE EngineLock {
 public:
  explicit EngineLock(EngineState& state) ABSL_EXCLUSIVE_LOCK_FUNCTION(engine_mutex)
      : state_(state), lock_(state.mutex_) {}
  EngineLock(const EngineLock&) = delete;
  EngineLock& operator=(const EngineLock&) = delete;
  ~EngineLock() ABSL_UNLOCK_FUNCTION() {
    std::vector<EngineState::Task> deferred;
    deferred.swap(state_.deferred_);
    lock_.unlock();
    for (EngineState::Task& task : deferred) task();
  }

  // For waiting on a condition variable. No task may be deferred at that time.
  std::unique_lock<std::mutex>& native_lock() { return lock_; }

 private:
  EngineState& state_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace subgate::durable
