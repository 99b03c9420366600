#include "client/cli/output.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "client/cli/text.h"

namespace subgate::cli {
namespace {

constexpr size_t kMaxPendingBytes = size_t{256} << 10;

}  // namespace

Output::Output(std::function<void()> on_write_error)
    : terminal_(isatty(STDOUT_FILENO) != 0),
      on_write_error_(std::move(on_write_error)),
      writer_thread_(&Output::RunWriter, this) {}

void Output::Print(std::string_view text) {
  const absl::MutexLock lock(&mutex_);
  while (pending_.size() >= kMaxPendingBytes) pending_changed_.Wait(&mutex_);
  if (pending_.empty()) pending_changed_.SignalAll();
  pending_ += text;
}

bool Output::PrintNow(std::string_view text) {
  const int error = WriteAll(STDOUT_FILENO, text);
  if (error == 0) return true;
  bool first = false;
  {
    const absl::MutexLock lock(&mutex_);
    first = error_ == 0;
    error_ = error;
  }
  if (first) on_write_error_();
  return false;
}

void Output::RunWriter() {
  for (std::string text;; text.clear()) {
    {
      const absl::MutexLock lock(&mutex_);
      while (pending_.empty() && !closing_) pending_changed_.Wait(&mutex_);
      if (pending_.empty()) return;
      text.swap(pending_);
      pending_changed_.SignalAll();
    }
    PrintNow(text);
  }
}

absl::Status Output::Close() {
  {
    const absl::MutexLock lock(&mutex_);
    closing_ = true;
    pending_changed_.SignalAll();
  }
  if (writer_thread_.joinable()) writer_thread_.join();
  const absl::MutexLock lock(&mutex_);
  if (error_ == 0 || error_ == EPIPE) return absl::OkStatus();
  return MakeErrnoError("cannot write to standard output", error_);
}

void PrintStatus(std::string_view line) { WriteAll(STDERR_FILENO, EscapeLine(line) + "\n"); }

int WriteAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<size_t>(written));
    } else if (errno == EAGAIN) {
      pollfd writable = {.fd = descriptor, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

absl::Status MakeErrnoError(const std::string& description, int error) {
  return absl::UnknownError(description + ": " + std::generic_category().message(error));
}

}  // namespace subgate::cli
