#include "client/cli/session.h"

#include <pthread.h>

#include <csignal>
#include <utility>

namespace subgate::cli {
namespace {

sigset_t GetStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

void MaskStopSignals(int how) {
  const sigset_t signals = GetStopSignals();
  pthread_sigmask(how, &signals, nullptr);
}

}  // namespace

Session::Session(GlobalOptions options)
    : options_(std::move(options)),
      signal_thread_([this] {
        std::signal(SIGPIPE, SIG_IGN);
        MaskStopSignals(SIG_BLOCK);
        return std::thread(&Session::WatchSignals, this);
      }()),
      output_([this] { Stop(); }) {}

Session::~Session() {
  closing_ = true;
  pthread_kill(signal_thread_.native_handle(), SIGINT);
  signal_thread_.join();
}

void Session::WatchSignals() {
  const sigset_t signals = GetStopSignals();
  for (int signal = 0; sigwait(&signals, &signal) == 0 && !closing_;) {
    if (graceful_stop_enabled_.exchange(false)) {
      Stop();
    } else {
      std::signal(signal, SIG_DFL);
      MaskStopSignals(SIG_UNBLOCK);
      std::raise(signal);
    }
  }
}

absl::StatusOr<std::unique_ptr<client::Client>> Session::Connect(
    client::ClientOptions options) const {
  options.address = options_.server;
  options.token = options_.token;
  options.token_file = options_.token_file;
  const client::TlsOptions& tls = options_.tls;
  if (options_.use_tls || !(tls.ca_file + tls.cert_file + tls.key_file + tls.server_name).empty()) {
    options.tls = tls;
  }
  if (!options.on_error) {
    options.on_error = [](const absl::Status& status) {
      PrintStatus("subgate: " + std::string(status.message()));
    };
  }
  return client::Client::Connect(std::move(options));
}

absl::Status Session::WaitForSubscription(client::Subscription& subscription) {
  std::thread stop_thread([&] {
    stop_requested_.Wait();
    subscription.Unsubscribe();
  });
  absl::Status final_status = subscription.Wait();
  Stop();
  stop_thread.join();
  return final_status;
}

}  // namespace subgate::cli
