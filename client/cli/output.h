// Writes results to standard output and status lines to standard error.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <thread>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace subgate::cli {

// A background thread writes whatever accumulated during its previous write, so a single line
// appears immediately and a high rate needs few system calls. Thread-safe.
class Output {
 public:
  // `on_write_error` runs once if a write fails.
  explicit Output(std::function<void()> on_write_error);
  ~Output() { Close().IgnoreError(); }

  // Blocks while the buffer is full.
  void Print(std::string_view text);
  // Writes synchronously and returns true on success. Must not be mixed with Print().
  bool PrintNow(std::string_view text);
  // Flushes the buffer and returns any write error other than EPIPE.
  absl::Status Close();

  bool terminal() const { return terminal_; }

 private:
  void RunWriter();

  const bool terminal_;
  const std::function<void()> on_write_error_;
  absl::Mutex mutex_;
  absl::CondVar pending_changed_;
  std::string pending_ ABSL_GUARDED_BY(mutex_);
  int error_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread writer_thread_;
};

// Prints `line` to standard error, with control characters escaped.
void PrintStatus(std::string_view line);

// Returns 0, or the errno of the write that failed.
int WriteAll(int descriptor, std::string_view bytes);

absl::Status MakeErrnoError(const std::string& description, int error);

}  // namespace subgate::cli
