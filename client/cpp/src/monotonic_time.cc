#include "client/cpp/src/monotonic_time.h"

#include <cerrno>
#include <ctime>

namespace subgate::client {

MonotonicTime MonotonicTime::Now() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return MonotonicTime(absl::DurationFromTimespec(now));
}

MonotonicCondVar::MonotonicCondVar() {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&condition_, &attributes);
  pthread_condattr_destroy(&attributes);
}

MonotonicCondVar::~MonotonicCondVar() {
  pthread_cond_destroy(&condition_);
  pthread_mutex_destroy(&inner_mutex_);
}

bool MonotonicCondVar::Wait(absl::Mutex& mutex, MonotonicTime deadline) {
  const timespec absolute_deadline = deadline.ToTimespec();
  ++waiter_count_;
  // Locking `inner_mutex_` before releasing `mutex` prevents a lost signal.
  pthread_mutex_lock(&inner_mutex_);
  mutex.Unlock();
  const int error = deadline == MonotonicTime::InfiniteFuture()
                        ? pthread_cond_wait(&condition_, &inner_mutex_)
                        : pthread_cond_timedwait(&condition_, &inner_mutex_, &absolute_deadline);
  pthread_mutex_unlock(&inner_mutex_);
  mutex.Lock();
  --waiter_count_;
  return error != ETIMEDOUT;
}

void MonotonicCondVar::Notify(int (*notify)(pthread_cond_t*)) {
  if (waiter_count_ == 0) return;
  pthread_mutex_lock(&inner_mutex_);
  notify(&condition_);
  pthread_mutex_unlock(&inner_mutex_);
}

void MonotonicNotification::Notify() {
  const absl::MutexLock lock(&mutex_);
  notified_ = true;
  condition_.SignalAll();
}

bool MonotonicNotification::Wait(absl::Duration timeout) {
  const MonotonicTime deadline = MonotonicTime::Now() + timeout;
  const absl::MutexLock lock(&mutex_);
  while (!notified_ && condition_.Wait(mutex_, deadline)) {
  }
  return notified_;
}

}  // namespace subgate::client
