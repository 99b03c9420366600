// A progress bar for long runs.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "client/cpp/src/monotonic_time.h"

namespace subgate::cli {

// Appears after 500 ms if standard error is a terminal, and is erased on destruction.
class ProgressBar {
 public:
  explicit ProgressBar(int64_t total);
  ~ProgressBar();

  void SetCompleted(int64_t completed_count) {
    completed_count_.store(completed_count, std::memory_order_relaxed);
  }

 private:
  void Render(int64_t total);

  std::atomic<int64_t> completed_count_ = 0;
  client::MonotonicNotification finished_;
  std::thread render_thread_;
};

}  // namespace subgate::cli
