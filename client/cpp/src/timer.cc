#include "client/cpp/src/timer.h"

#include <set>
#include <thread>

namespace subgate::client {

// One thread per process that posts each timer's event at its deadline.
class Timer::Scheduler {
 public:
  // The instance is never destroyed, because the process may exit from inside a handler.
  static Scheduler& Get() {
    static Scheduler* const scheduler = new Scheduler;
    return *scheduler;
  }

  void Add(Timer& timer) {
    const absl::MutexLock lock(&mutex_);
    timers_.emplace(timer.deadline_, &timer);
    if (timer.deadline_ < wake_time_) condition_.Signal();
  }

  // Posts the event of `timer`, unless it has been posted. On return, the scheduler's thread no
  // longer uses `timer`.
  void PostIfScheduled(Timer& timer) {
    const absl::MutexLock lock(&mutex_);
    PostIfScheduledLocked(timer);
  }

 private:
  Scheduler() { std::thread(&Scheduler::Run, this).detach(); }

  void PostIfScheduledLocked(Timer& timer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (timers_.erase({timer.deadline_, &timer}) == 0) return;
    timer.alarm_.Set(&timer.queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), &timer.event_);
  }

  [[noreturn]] void Run() {
    const absl::MutexLock lock(&mutex_);
    while (true) {
      wake_time_ = timers_.empty() ? MonotonicTime::InfiniteFuture() : timers_.begin()->first;
      if (wake_time_ <= MonotonicTime::Now()) {
        PostIfScheduledLocked(*timers_.begin()->second);
      } else {
        condition_.Wait(mutex_, wake_time_);
      }
    }
  }

  absl::Mutex mutex_;
  MonotonicCondVar condition_;
  std::set<std::pair<MonotonicTime, Timer*>> timers_ ABSL_GUARDED_BY(mutex_);
  MonotonicTime wake_time_ ABSL_GUARDED_BY(mutex_) = MonotonicTime::InfiniteFuture();
};

void Timer::Start(absl::Duration delay, std::shared_ptr<EventOwner> owner) {
  if (running_) return;
  running_ = true;
  deadline_ = MonotonicTime::Now() + delay;
  event_.Arm(std::move(owner));
  Scheduler::Get().Add(*this);
}

void Timer::FireNow() {
  if (running_) Scheduler::Get().PostIfScheduled(*this);
}

void Timer::MarkFired() {
  // The event is already posted, but the scheduler's thread may still be inside `alarm_.Set()`.
  // This waits for it, so that the timer can be restarted or destroyed.
  if (running_) Scheduler::Get().PostIfScheduled(*this);
  running_ = false;
}

}  // namespace subgate::client
