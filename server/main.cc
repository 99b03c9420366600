// subgate-server. Exits with 0 after a drain, 1 if it cannot start, and 2 on invalid settings.
#include <sys/resource.h>

#include <csignal>
#include <functional>
#include <initializer_list>
#include <iostream>

#include "absl/synchronization/mutex.h"
#include "server/config/command_line.h"
#include "server/config/logging.h"
#include "server/config/reloader.h"
#include "server/gateway.h"
#include "server/util/heap.h"

namespace subgate {
namespace {

sigset_t MakeSignalSet(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

// The usual soft limit, 1,024, exists for programs that use select().
void RaiseDescriptorLimit() {
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

int Serve(const Invocation& invocation, const Reloader::SettingsReader& read_settings) {
  // Threads inherit the mask, so these signals wait for sigtimedwait().
  const sigset_t signals = MakeSignalSet({SIGTERM, SIGINT, SIGHUP});
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // A closed pipe and a file at its size limit then fail the write, not the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  RaiseDescriptorLimit();
  // Debian builds abseil with this on, which costs a stack walk for each of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  Reloader reloader(invocation, read_settings);
  absl::StatusOr<std::unique_ptr<Gateway>> gateway =
      Gateway::Start(invocation.settings, invocation.secrets);
  if (!gateway.ok()) {
    Log(LogLevel::kError, "cannot start: ", gateway.status().message());
    return 1;
  }
  const timespec interval = absl::ToTimespec(Reloader::kPollInterval);
  heap::Trimmer trimmer;
  while (true) {
    trimmer.Trim();
    const int signal = sigtimedwait(&signals, nullptr, &interval);
    if (signal == SIGTERM || signal == SIGINT) break;
    if (signal == SIGHUP || reloader.PollForChanges()) {
      reloader.Reload(std::bind_front(&Gateway::Reload, gateway->get()));
    }
    (*gateway)->RedeclareDurables();
  }
  // A second Ctrl-C ends the process at once. SIGTERM does not: supervisors often send it twice.
  const sigset_t interrupt = MakeSignalSet({SIGINT});
  std::signal(SIGINT, SIG_DFL);  // A shell starts background jobs with it ignored.
  pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
  (*gateway)->Drain();
  gateway->reset();
  Log(LogLevel::kInfo, "stopped");
  return 0;
}

int Main(int argc, const char* const* argv) {
  const auto read_settings = [&] { return ParseCommandLine(argc, argv); };
  const absl::StatusOr<Invocation> invocation = read_settings();
  if (!invocation.ok()) {
    std::cerr << "subgate-server: " << invocation.status().message() << '\n';
    return 2;
  }
  StartLogging(invocation->settings.log);
  for (const std::string& warning : invocation->warnings) Log(LogLevel::kWarning, warning);
  if (!invocation->output) return Serve(*invocation, read_settings);
  std::cout << *invocation->output;
  return 0;
}

}  // namespace
}  // namespace subgate

int main(int argc, char** argv) { return subgate::Main(argc, argv); }
