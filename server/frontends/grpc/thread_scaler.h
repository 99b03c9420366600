// Decides how many threads of a CompletionQueueLoop are active.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>

#include "server/util/mutex.h"

namespace subgate {

// gRPC's threads take turns polling one epoll set, and each handoff adds a wake-up to the latency
// of a message. Therefore one thread runs until it saturates a core, and additional threads stop
// when their load is low. The threads whose index is below active_count() run. Thread-safe.
class ThreadScaler {
 public:
  // The interval at which each active thread calls ReportLoad().
  static constexpr std::chrono::milliseconds kReportInterval{50};

  explicit ThreadScaler(int max_count) : max_count_(max_count) {}

  int active_count() const { return active_count_.load(std::memory_order_relaxed); }

  // `load` is the fraction of a core that the thread has used since its previous report.
  void ReportLoad(int thread_index, double load);
  // Blocks until the thread is active or Shutdown() is called. Returns true if it is active.
  bool WaitUntilActive(int thread_index);
  void Shutdown();

 private:
  const int max_count_;
  Mutex mutex_;
  std::condition_variable_any changed_;
  std::atomic<int> active_count_ = 1;  // Written under `mutex_`.
  bool shut_down_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace subgate
