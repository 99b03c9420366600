// The composition root: creates the backend, the frontends and the admin port, and connects them.
#pragma once

#include <atomic>
#include <memory>

#include "absl/status/statusor.h"
#include "server/broker/broker.h"
#include "server/config/settings.h"
#include "server/frontends/admin/admin_server.h"
#include "server/frontends/admin/status_page.h"
#include "server/frontends/bridge/frontend.h"
#include "server/frontends/grpc/grpc_server.h"
#include "server/frontends/http/frontend.h"

namespace subgate {

// Destroying it cancels the remaining calls and closes the store.
class Gateway {
 public:
  // Logs each address that it listens on. A failure names its cause.
  static absl::StatusOr<std::unique_ptr<Gateway>> Start(const Settings& settings,
                                                        const Secrets& secrets);

  // Applies the identities, certificates and declared durables of new settings.
  absl::Status Reload(const Settings& settings, const Secrets& secrets);

  // Declares the settings' durables again if the store was lost, or was unavailable when they
  // changed. Call it periodically, on the thread that calls Reload().
  void RedeclareDurables();

  // Fails readiness and lets clients finish, so that it can be destroyed within the drain time.
  void Drain();

 private:
  Gateway(const Settings& settings, Secrets secrets);

  // The steps of Start().
  absl::Status StartAdmin();
  absl::Status OpenBroker();
  absl::Status DeclareDurables();
  absl::Status StartAuthenticator();
  absl::Status StartHttp();
  absl::Status StartBridges();
  absl::Status StartStatus();
  absl::Status StartGrpc();

  AccessOptions MakeAccessOptions() const;

  // Each member may use those above it. Pending timers hold memory and metrics, so `clock_` follows
  // `memory_` and `metrics_`.
  Settings settings_;
  Secrets secrets_;
  std::atomic<bool> needs_redeclare_ = false;
  metrics::Registry metrics_;
  MemoryBudget memory_;
  const std::unique_ptr<Clock> clock_;
  const Environment environment_;
  const ScopedHandle process_metrics_;
  std::unique_ptr<AdminServer> admin_;
  std::unique_ptr<Broker> broker_;
  std::shared_ptr<Authenticator> authenticator_;
  std::shared_ptr<Certificates> certificates_;  // Null without TLS.
  std::unique_ptr<websub::Frontend> websub_;
  std::unique_ptr<bridges::Frontend> bridges_;
  std::unique_ptr<StatusReporter> reporter_;
  std::unique_ptr<StatusPage> status_page_;
  std::unique_ptr<GrpcServer> grpc_;
};

}  // namespace subgate
