// The state of a running command: global options, standard output and signal handling.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "client/cli/output.h"
#include "client/cpp/src/monotonic_time.h"
#include "subgate/client.h"

namespace subgate::cli {

struct GlobalOptions {
  std::string server = client::ClientOptions().address;
  std::string token;
  std::string token_file;
  bool use_tls = false;
  client::TlsOptions tls;
  bool json = false;
};

// Must be constructed before any other thread starts, so that all threads inherit its signal mask.
class Session {
 public:
  explicit Session(GlobalOptions options);
  ~Session();

  // Connects with the global address and credentials. The default `on_error` prints the error.
  absl::StatusOr<std::unique_ptr<client::Client>> Connect(client::ClientOptions options = {}) const;

  bool json() const { return options_.json; }
  Output& output() { return output_; }

  // After this call, the first SIGINT or SIGTERM requests a stop, as a closed standard output
  // always does. Any other SIGINT or SIGTERM terminates the process.
  void EnableGracefulStop() { graceful_stop_enabled_ = true; }
  bool stopped() const { return stop_requested_.notified(); }
  // Returns false if a stop request interrupted the sleep.
  bool Sleep(absl::Duration duration) { return !stop_requested_.Wait(duration); }

  // Waits until `subscription` ends. A stop request unsubscribes it.
  absl::Status WaitForSubscription(client::Subscription& subscription);

 private:
  void Stop() { stop_requested_.Notify(); }
  void WatchSignals();

  const GlobalOptions options_;
  std::atomic<bool> graceful_stop_enabled_ = false;
  std::atomic<bool> closing_ = false;
  client::MonotonicNotification stop_requested_;
  std::thread signal_thread_;
  Output output_;
};

}  // namespace subgate::cli
