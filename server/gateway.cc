#include "server/gateway.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "server/config/backend_factory.h"
#include "server/config/bridge_factory.h"
#include "server/config/bridge_settings.h"
#include "server/config/memory_defaults.h"
#include "server/frontends/admin/process_metrics.h"
#include "server/net/listen_address.h"
#include "server/util/descriptor_budget.h"
#include "server/util/log.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate {
namespace {

// Moves the value of `started` into `component`, or returns its error prefixed with `flag`.
template <typename Component>
absl::Status StoreOrPrefixError(absl::StatusOr<Component> started, Component& component,
                                const std::string& flag) {
  if (!started.ok()) return wire::WithPrefix(flag + ": ", started.status());
  component = *std::move(started);
  return absl::OkStatus();
}

// Programs that start the server on port 0 read these lines.
void LogListener(const char* name, const std::string& address) {
  Log(LogLevel::kInfo, "listening for ", name, " on ", address);
}

absl::Status DeclareDurable(const DurableConfig& declared, Durables& durables) {
  absl::Status status = durables.Create(declared).status();
  if (!wire::HasReason(status, wire::Reason::kDurableConflict)) return status;
  if (const auto found = durables.Get(declared.name); found.ok() && found->config.callback) {
    return absl::FailedPreconditionError("an HTTP callback has that name; choose another");
  }
  Log(LogLevel::kInfo, "updating the durable ", wire::Quote(declared.name),
      " to match the settings file");
  return durables.Update(declared.name, [&](DurableConfig& config) { config = declared; }).status();
}

enum class TlsMode : uint8_t {
  kOff,
  kServerOnly,
  kClientCertificateOptional,
  kClientCertificateRequired
};

TlsMode GetTlsMode(const Secrets& secrets) {
  if (secrets.tls == nullptr) return TlsMode::kOff;
  if (secrets.tls->files.client_ca.empty()) return TlsMode::kServerOnly;
  return secrets.tls->require_client_certificate ? TlsMode::kClientCertificateRequired
                                                 : TlsMode::kClientCertificateOptional;
}

}  // namespace

Gateway::Gateway(const Settings& settings, Secrets secrets)
    : settings_(settings),
      secrets_(std::move(secrets)),
      memory_(settings.memory_budget),
      clock_(NewSystemClock()),
      environment_{*clock_, memory_, metrics_, settings.limits},
      process_metrics_(AddProcessMetrics(metrics_)) {
  metrics_
      .AddGauge("subgate_build_info", "Always 1, with the server's version as a label.",
                {{"version", SUBGATE_VERSION}})
      .Add();
}

absl::StatusOr<std::unique_ptr<Gateway>> Gateway::Start(const Settings& settings,
                                                        const Secrets& secrets) {
  Log(LogLevel::kInfo, "starting subgate-server " SUBGATE_VERSION " with ", settings.grpc.threads,
      " threads and a memory budget of ", FormatSize(static_cast<int64_t>(settings.memory_budget)));
  if (GetDescriptorLimit() < kMinDescriptorLimit) {
    return absl::FailedPreconditionError(
        absl::StrCat("the limit on open files is ", GetDescriptorLimit(), "; raise it to at least ",
                     kMinDescriptorLimit, " with `ulimit -n`"));
  }
  std::unique_ptr<Gateway> gateway(new Gateway(settings, secrets));
  // The admin port is first, so that the liveness probe succeeds while a large store is opened.
  for (const auto step : {
           &Gateway::StartAdmin,
           &Gateway::OpenBroker,
           &Gateway::DeclareDurables,
           &Gateway::StartAuthenticator,
           &Gateway::StartHttp,
           &Gateway::StartBridges,
           &Gateway::StartStatus,
           &Gateway::StartGrpc,
       }) {
    if (absl::Status status = (*gateway.*step)(); !status.ok()) return status;
  }
  gateway->admin_->SetReadinessCheck([&broker = *gateway->broker_] { return broker.CheckReady(); });
  Log(LogLevel::kInfo, "ready");
  return gateway;
}

absl::Status Gateway::StartAdmin() {
  absl::Status status = StoreOrPrefixError(AdminServer::Start(settings_.admin_listen, metrics_),
                                           admin_, "--admin-listen");
  if (status.ok()) LogListener("admin", admin_->address());
  return status;
}

absl::Status Gateway::OpenBroker() {
  const auto store_lost = [this] { needs_redeclare_ = true; };
  return StoreOrPrefixError(
      OpenBackend(settings_.embedded, settings_.nats, environment_, store_lost), broker_,
      settings_.nats.urls.empty() ? "--data-dir" : "--nats-url");
}

absl::Status Gateway::DeclareDurables() {
  for (const DurableConfig& durable : settings_.durables) {
    if (const absl::Status status = DeclareDurable(durable, broker_->durables()); !status.ok()) {
      return wire::WithPrefix("cannot declare the durable " + wire::Quote(durable.name) + ": ",
                              status);
    }
  }
  return absl::OkStatus();
}

void Gateway::RedeclareDurables() {
  if (!needs_redeclare_.exchange(false)) return;
  const absl::Status status = DeclareDurables();
  if (status.ok()) return;
  Log(LogLevel::kError, status.message());
  if (absl::IsUnavailable(status)) needs_redeclare_ = true;
}

AccessOptions Gateway::MakeAccessOptions() const {
  return {.identities = secrets_.identities,
          .allow_anonymous = settings_.access.allow_anonymous,
          .http_exposed =
              !IsLocalAddress(settings_.websub.listen) || !settings_.websub.public_url.empty(),
          .admin_exposed = !IsLocalAddress(settings_.admin_listen),
          .public_publish = settings_.access.public_publish,
          .public_subscribe = settings_.access.public_subscribe};
}

absl::Status Gateway::StartAuthenticator() {
  authenticator_ = Authenticator::Create(MakeAccessOptions(), *broker_, environment_);
  if (secrets_.tls != nullptr) certificates_ = std::make_shared<Certificates>(secrets_.tls);
  return absl::OkStatus();
}

absl::Status Gateway::Reload(const Settings& settings, const Secrets& secrets) {
  if (GetTlsMode(secrets) != GetTlsMode(secrets_)) {
    return absl::FailedPreconditionError(
        "turning TLS or client certificates on or off requires a restart");
  }
  if (secrets.tls != nullptr) {
    if (absl::Status status = grpc_->ReplaceTls(*secrets.tls); !status.ok()) return status;
    certificates_->Replace(secrets.tls);
  }
  secrets_ = secrets;
  settings_.access = settings.access;
  authenticator_->Update(MakeAccessOptions());
  // Declaring unchanged durables again would revert an admin's updates at each certificate
  // rotation.
  if (settings.durables != settings_.durables) needs_redeclare_ = true;
  settings_.durables = settings.durables;
  RedeclareDurables();
  return absl::OkStatus();
}

absl::Status Gateway::StartHttp() {
  auto frontend = websub::Frontend::Start(settings_.websub, *broker_, *authenticator_,
                                          certificates_, environment_);
  if (!frontend.ok()) return frontend.status();
  websub_ = *std::move(frontend);
  LogListener("http", websub_->address());
  return absl::OkStatus();
}

absl::Status Gateway::StartBridges() {
  bridges_ = std::make_unique<bridges::Frontend>(
      settings_.bridges,
      bridges::Context{*broker_, *authenticator_, environment_, websub_->gateway_id(),
                       ReadBridgePassword},
      CreateBridgeWorkers);
  return absl::OkStatus();
}

absl::Status Gateway::StartStatus() {
  reporter_ = std::make_unique<StatusReporter>(
      SUBGATE_VERSION, *broker_, websub_->admin(),
      [&bridges = *bridges_](v1::GetStatusResponse& status) { bridges.AppendStatus(status); },
      environment_);
  status_page_ = std::make_unique<StatusPage>(*admin_, *authenticator_, *reporter_, *clock_);
  return absl::OkStatus();
}

absl::Status Gateway::StartGrpc() {
  settings_.grpc.tls = secrets_.tls;
  settings_.grpc.window = ResolveGrpcWindow(settings_);
  if (const size_t available = GetDescriptorBudget().grpc_connections;
      available < settings_.grpc.max_connections) {
    Log(LogLevel::kInfo, "the limit of ", GetDescriptorLimit(),
        " open files lowers --max-connections to ", available);
    settings_.grpc.max_connections = available;
  }
  absl::Status status =
      StoreOrPrefixError(GrpcServer::Start(settings_.grpc, *authenticator_, *broker_,
                                           {websub_->admin(), *reporter_}, environment_),
                         grpc_, "--grpc-listen");
  if (!status.ok()) return status;
  for (const std::string& address : grpc_->addresses()) LogListener("grpc", address);
  return absl::OkStatus();
}

void Gateway::Drain() {
  admin_->SetReadinessCheck([] { return absl::UnavailableError("draining"); });
  Log(LogLevel::kInfo, "draining for at most ", absl::FormatDuration(settings_.drain_time));
  broker_->BeginDrain();
  bridges_->BeginDrain();
  const absl::Time deadline = clock_->Now() + settings_.drain_time;
  websub_->Drain(settings_.drain_time / 10);
  // Closing the store is part of the drain time too.
  const absl::Duration store_close_time = std::min(settings_.drain_time / 10, absl::Seconds(1));
  // The bridges stop last, so that they forward everything that was published.
  const absl::Duration bridge_flush_time =
      settings_.bridges.empty() ? absl::ZeroDuration() : settings_.drain_time / 5;
  grpc_->Drain(std::max(deadline - clock_->Now() - store_close_time - bridge_flush_time,
                        absl::ZeroDuration()));
  bridges_->Stop(bridge_flush_time);
}

}  // namespace subgate
