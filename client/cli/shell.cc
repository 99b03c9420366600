#include "client/cli/shell.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/cli/input.h"
#include "client/cli/output.h"
#include "client/cpp/src/monotonic_time.h"

namespace subgate::cli {
namespace {

constexpr std::string_view kSubjectVariable = "SUBGATE_SUBJECT=";

// Starts `command` in a new process group, with the default signal mask and SIGPIPE disposition.
absl::StatusOr<pid_t> SpawnShell(std::string command, std::string_view subject, int input,
                                 int output) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

  std::string variable = std::string(kSubjectVariable).append(subject);
  std::vector<char*> environment = {variable.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with(kSubjectVariable)) environment.push_back(*entry);
  }
  environment.push_back(nullptr);
  std::string shell = "/bin/sh";
  std::string option = "-c";
  const std::array<char*, 4> argv = {shell.data(), option.data(), command.data(), nullptr};
  pid_t child = 0;
  const int error =
      posix_spawn(&child, shell.c_str(), &files, &attributes, argv.data(), environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return MakeErrnoError("cannot start the command", error);
  return child;
}

absl::Status MakeCommandTimeoutError() {
  return absl::DeadlineExceededError("the command exceeded the responder's --timeout");
}

absl::Status ReadUntilEof(int descriptor, client::MonotonicTime deadline, std::string& bytes) {
  for (;;) {
    const absl::Duration remaining = deadline - client::MonotonicTime::Now();
    if (remaining <= absl::ZeroDuration()) return MakeCommandTimeoutError();
    pollfd readable = {.fd = descriptor, .events = POLLIN};
    const timespec wait = absl::ToTimespec(std::min(remaining, absl::Hours(1)));
    if (ppoll(&readable, 1, &wait, nullptr) <= 0) continue;
    const absl::StatusOr<bool> more = ReadChunk(descriptor, "the command's output", bytes);
    if (!more.value_or(false)) return more.status();
  }
}

}  // namespace

absl::StatusOr<std::string> RunShellCommand(const std::string& command,
                                            const client::Message& request,
                                            absl::Duration timeout) {
  const client::MonotonicTime deadline = client::MonotonicTime::Now() + timeout;
  // Unlike a pipe, a memory file cannot deadlock, whenever or whether the command reads it.
  const int input = memfd_create("request", MFD_CLOEXEC);
  std::array<int, 2> output = {-1, -1};
  const absl::Cleanup close_files = [&] {
    close(input);
    close(output[0]);
  };
  if (input < 0 || WriteAll(input, request.data()) != 0 || lseek(input, 0, SEEK_SET) != 0 ||
      pipe2(output.data(), O_CLOEXEC) != 0) {
    return MakeErrnoError("cannot pass the request to the command", errno);
  }
  const absl::StatusOr<pid_t> child = SpawnShell(command, request.subject(), input, output[1]);
  close(output[1]);
  if (!child.ok()) return child.status();

  std::string reply;
  absl::Status status = ReadUntilEof(output[0], deadline, reply);
  // WNOWAIT leaves the child unreaped, so that its pid cannot be reused before kill().
  client::MonotonicNotification exited;
  std::thread waiter([&] {
    siginfo_t ignored;
    waitid(P_PID, *child, &ignored, WEXITED | WNOWAIT);
    exited.Notify();
  });
  if (status.ok() && !exited.Wait(deadline - client::MonotonicTime::Now())) {
    status = MakeCommandTimeoutError();
  }
  if (!status.ok()) kill(-*child, SIGKILL);
  waiter.join();
  int wait_status = 0;
  waitpid(*child, &wait_status, 0);
  if (!status.ok()) return status;
  if (wait_status == 0) return reply;
  return absl::UnknownError(
      WIFEXITED(wait_status)
          ? absl::StrCat("the command exited with ", WEXITSTATUS(wait_status))
          : absl::StrCat("the command was killed by signal ", WTERMSIG(wait_status)));
}

}  // namespace subgate::cli
