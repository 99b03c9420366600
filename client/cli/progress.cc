#include "client/cli/progress.h"

#include <unistd.h>

#include <string>

#include "absl/strings/str_format.h"
#include "client/cli/output.h"

namespace subgate::cli {

ProgressBar::ProgressBar(int64_t total) {
  if (total > 1 && isatty(STDERR_FILENO) != 0)
    render_thread_ = std::thread(&ProgressBar::Render, this, total);
}

ProgressBar::~ProgressBar() {
  finished_.Notify();
  if (render_thread_.joinable()) render_thread_.join();
}

void ProgressBar::Render(int64_t total) {
  constexpr int kWidth = 30;
  if (finished_.Wait(absl::Milliseconds(500))) return;
  do {
    const int64_t completed_count = completed_count_;
    const std::string bar(static_cast<size_t>(1.0 * kWidth * completed_count / total), '=');
    WriteAll(STDERR_FILENO, absl::StrFormat("\r[%-*s] %d/%d", kWidth, bar, completed_count, total));
  } while (!finished_.Wait(absl::Milliseconds(100)));
  WriteAll(STDERR_FILENO, "\r\x1b[K");
}

}  // namespace subgate::cli
