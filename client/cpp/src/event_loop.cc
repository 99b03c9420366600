#include "client/cpp/src/event_loop.h"

#include <atomic>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "client/cpp/src/monotonic_time.h"

namespace subgate::client {
namespace {

constexpr absl::Duration kMonitorInterval = absl::Milliseconds(2);
// The monitor sleeps after this many consecutive intervals without an event.
constexpr int kIdleIntervalsBeforeSleep = 16;
// A worker is added after this many consecutive intervals with no poller, if a core is available.
constexpr int kBusyIntervalsBeforeScaling = 4;
constexpr absl::Duration kParkedThreadTimeout = absl::Seconds(10);

thread_local bool is_loop_thread = false;

class EventLoop {
 public:
  // The instance is never destroyed, because the process may exit from inside a handler.
  static EventLoop& Get() {
    static EventLoop* const loop = [] {
#ifdef NDEBUG
      // This is abseil's default in release builds. Debian ships a debug build, in which each of
      // gRPC's mutexes acquires a global lock for deadlock detection.
      absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
#endif
      return new EventLoop;
    }();
    return *loop;
  }

  grpc::CompletionQueue& queue() { return queue_.queue(); }

  void DeferFlush(std::shared_ptr<DeferredWriter> writer) {
    {
      const absl::MutexLock lock(&mutex_);
      deferred_writers_.push_back(std::move(writer));
      has_deferred_writers_ = true;
    }
    WakeMonitor();
  }

  void FlushDeferredWriters() {
    while (has_deferred_writers_.load(std::memory_order_relaxed)) {
      std::shared_ptr<DeferredWriter> writer;
      {
        const absl::MutexLock lock(&mutex_);
        if (deferred_writers_.empty()) return;
        writer = std::move(deferred_writers_.back());
        deferred_writers_.pop_back();
        has_deferred_writers_ = !deferred_writers_.empty();
      }
      writer->FlushDeferred();
    }
  }

  // Unparks or starts a worker, unless one is polling.
  void EnsurePoller() {
    if (polling_) return;
    const absl::MutexLock lock(&mutex_);
    ++active_count_;
    if (parked_count_ > pending_wakeups_) {
      ++pending_wakeups_;
      worker_condition_.Signal();
    } else {
      std::thread([this] { RunWorker(); }).detach();
    }
  }

 private:
  EventLoop() {
    EnsurePoller();
    std::thread([this] { RunMonitor(); }).detach();
  }

  void RunWorker() {
    is_loop_thread = true;
    do {
      FlushDeferredWriters();
      while (!polling_.exchange(true)) {
        const Completion completion = queue_.Next();
        // Only the poller writes the count, so it needs no atomic increment.
        event_count_.store(event_count_.load(std::memory_order_relaxed) + 1,
                           std::memory_order_relaxed);
        polling_ = false;
        WakeMonitor();
        completion.Dispatch();
        FlushDeferredWriters();
      }
    } while (Park());
  }

  // Returns true when EnsurePoller() wakes the thread, or false after kParkedThreadTimeout.
  bool Park() {
    const MonotonicTime deadline = MonotonicTime::Now() + kParkedThreadTimeout;
    const absl::MutexLock lock(&mutex_);
    --active_count_;
    ++parked_count_;
    while (pending_wakeups_ == 0 && worker_condition_.Wait(mutex_, deadline)) {
    }
    --parked_count_;
    if (pending_wakeups_ == 0) return false;
    --pending_wakeups_;
    return true;
  }

  void WakeMonitor() {
    if (!monitor_asleep_) return;
    const absl::MutexLock lock(&mutex_);
    monitor_asleep_ = false;
    monitor_condition_.Signal();
  }

  [[noreturn]] void RunMonitor() {
    const int core_count = static_cast<int>(std::thread::hardware_concurrency());
    uint64_t previous_event_count = 0;
    int idle_intervals = 0;
    int busy_intervals = 0;
    while (true) {
      absl::SleepFor(kMonitorInterval);
      const uint64_t event_count = event_count_.load(std::memory_order_relaxed);
      idle_intervals = event_count == previous_event_count ? idle_intervals + 1 : 0;
      previous_event_count = event_count;
      busy_intervals = polling_ ? 0 : busy_intervals + 1;
      if (idle_intervals > 0 || active_count_ > 1) FlushDeferredWriters();
      const bool blocked = busy_intervals > 0 && idle_intervals > 0;
      const bool saturated = busy_intervals >= kBusyIntervalsBeforeScaling;
      if (blocked || (saturated && active_count_ < core_count)) {
        EnsurePoller();
      } else if (idle_intervals >= kIdleIntervalsBeforeSleep) {
        SleepUntilActivity();
        idle_intervals = 0;
      }
    }
  }

  void SleepUntilActivity() {
    const absl::MutexLock lock(&mutex_);
    monitor_asleep_ = true;
    while (monitor_asleep_ && polling_ && deferred_writers_.empty()) {
      monitor_condition_.Wait(mutex_);
    }
    monitor_asleep_ = false;
  }

  EventQueue queue_;
  std::atomic<bool> polling_ = false;
  std::atomic<uint64_t> event_count_ = 0;
  std::atomic<bool> has_deferred_writers_ = false;
  std::atomic<bool> monitor_asleep_ = false;
  std::atomic<int> active_count_ = 0;  // Workers that are not parked.

  absl::Mutex mutex_;
  MonotonicCondVar worker_condition_;
  MonotonicCondVar monitor_condition_;
  int parked_count_ ABSL_GUARDED_BY(mutex_) = 0;
  int pending_wakeups_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::shared_ptr<DeferredWriter>> deferred_writers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

grpc::CompletionQueue& GetSharedQueue() { return EventLoop::Get().queue(); }

bool IsLoopThread() { return is_loop_thread; }

void DeferFlush(std::shared_ptr<DeferredWriter> writer) {
  EventLoop::Get().DeferFlush(std::move(writer));
}

void FlushDeferredWriters() { EventLoop::Get().FlushDeferredWriters(); }

void PrepareToBlock() {
  // The worker that takes over flushes the deferred writers first.
  if (is_loop_thread) EventLoop::Get().EnsurePoller();
}

}  // namespace subgate::client
