// Time points and waits on the monotonic clock. Every timeout in the client library and the CLI
// uses these, so that a step of the wall clock neither shortens nor extends it.
//
// abseil's timed waits use the wall clock. So does std::condition_variable if libstdc++ was built
// without pthread_cond_clockwait, as conda-forge's is.
#pragma once

#include <pthread.h>

#include <atomic>
#include <compare>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace subgate::client {

// A CLOCK_MONOTONIC time point. Its arithmetic saturates at infinity, like that of absl::Time.
class MonotonicTime {
 public:
  static MonotonicTime Now();
  static MonotonicTime InfinitePast() { return MonotonicTime(-absl::InfiniteDuration()); }
  static MonotonicTime InfiniteFuture() { return MonotonicTime(absl::InfiniteDuration()); }

  timespec ToTimespec() const { return absl::ToTimespec(since_epoch_); }

  MonotonicTime operator+(absl::Duration offset) const {
    return MonotonicTime(since_epoch_ + offset);
  }
  absl::Duration operator-(MonotonicTime other) const { return since_epoch_ - other.since_epoch_; }
  bool operator==(const MonotonicTime&) const = default;
  std::strong_ordering operator<=>(const MonotonicTime& other) const {
    return std::compare_strong_order_fallback(since_epoch_, other.since_epoch_);
  }

 private:
  explicit MonotonicTime(absl::Duration since_epoch) : since_epoch_(since_epoch) {}

  absl::Duration since_epoch_;
};

// A condition variable for an absl::Mutex, which must be held for every call, including signals.
class MonotonicCondVar {
 public:
  MonotonicCondVar();
  ~MonotonicCondVar();
  MonotonicCondVar(const MonotonicCondVar&) = delete;
  MonotonicCondVar& operator=(const MonotonicCondVar&) = delete;

  // Returns false if `deadline` has passed. It may return true spuriously.
  bool Wait(absl::Mutex& mutex, MonotonicTime deadline = MonotonicTime::InfiniteFuture())
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void Signal() { Notify(pthread_cond_signal); }
  void SignalAll() { Notify(pthread_cond_broadcast); }

 private:
  void Notify(int (*notify)(pthread_cond_t*));

  pthread_mutex_t inner_mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t condition_;
  int waiter_count_ = 0;  // Guarded by the caller's mutex.
};

// A one-shot event, like absl::Notification. Thread-safe.
class MonotonicNotification {
 public:
  // May be called more than once.
  void Notify();
  bool notified() const { return notified_; }
  // Returns false if `timeout` elapses before Notify() is called.
  bool Wait(absl::Duration timeout = absl::InfiniteDuration());

 private:
  absl::Mutex mutex_;
  MonotonicCondVar condition_;
  std::atomic<bool> notified_ = false;
};

}  // namespace subgate::client
