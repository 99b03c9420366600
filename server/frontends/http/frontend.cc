#include "server/frontends/http/frontend.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "server/frontends/http/admin.h"
#include "server/frontends/http/crypto.h"
#include "server/frontends/http/request_router.h"
#include "server/util/descriptor_budget.h"
#include "server/util/status_macros.h"
#include "wire/error.h"

namespace subgate::websub {
namespace {

struct StoredState {
  std::string gateway_id;
  RecordStore::Records callbacks;
  RecordStore::Records pings;
  RecordStore::Records follows;
};

// When several gateways start on a new cluster, the holder of a lease creates the id.
absl::StatusOr<std::string> LoadGatewayId(MetadataStore& store) {
  bool holds_lease = false;
  while (true) {
    const auto stored_id = store.Get(kGatewayIdKey);
    if (!stored_id.ok()) return stored_id.status();
    if (stored_id->has_value()) return **stored_id;
    if (holds_lease) {
      const std::string new_id = ComputeFingerprint({GenerateRandomToken()});
      SUBGATE_RETURN_IF_ERROR(store.Put(kGatewayIdKey, new_id));
      continue;
    }
    const absl::StatusOr<bool> acquired = store.AcquireLease("websub-id");
    if (!acquired.ok()) return acquired.status();
    holds_lease = *acquired;
    if (!holds_lease) absl::SleepFor(absl::Milliseconds(50));
  }
}

absl::StatusOr<StoredState> LoadStoredState(MetadataStore& store) {
  auto gateway_id = LoadGatewayId(store);
  if (!gateway_id.ok()) return gateway_id.status();
  auto callbacks = RecordStore::Load(store, kCallbackKeyPrefix);
  if (!callbacks.ok()) return callbacks.status();
  auto pings = RecordStore::Load(store, kPingKeyPrefix);
  if (!pings.ok()) return pings.status();
  auto follows = RecordStore::Load(store, kFollowKeyPrefix);
  if (!follows.ok()) return follows.status();
  return StoredState{*std::move(gateway_id), *std::move(callbacks), *std::move(pings),
                     *std::move(follows)};
}

absl::Status CreateHttpClients(Context& context) {
  const Options& options = context.options;
  const auto create_client = [&](http::ClientOptions client_options,
                                 std::unique_ptr<http::Client>& client) {
    client_options.ca_file = options.ca_file;
    client_options.timeout = options.timeout;
    auto created = http::Client::Create(client_options, context.loop);
    if (!created.ok()) return wire::WithPrefix("--websub-ca-file: ", created.status());
    client = *std::move(created);
    return absl::OkStatus();
  };
  const DescriptorBudget descriptors = GetDescriptorBudget();
  const http::AddressGuard& guard = context.address_guard;
  size_t delivery_connections = descriptors.delivery_connections;
  if (context.url_mapper.is_private()) {
    delivery_connections /= 2;
    // This client uses no proxy, which would resolve host names past the guard.
    SUBGATE_RETURN_IF_ERROR(
        create_client({.guard = guard.LimitToLoopback(), .max_connections = delivery_connections},
                      context.loopback_client));
  }
  SUBGATE_RETURN_IF_ERROR(create_client(
      {.guard = guard, .max_connections = delivery_connections, .proxy_url = options.proxy_url},
      context.delivery_client));
  return create_client({.guard = guard,
                        .max_connections = descriptors.fetch_connections,
                        .proxy_url = options.proxy_url},
                       context.client);
}

// The components, in the order of their dependencies. They are created, used and destroyed on the
// event loop.
struct Components {
  Components(Context initial_context, const StoredState& stored)
      : context(std::move(initial_context)),
        content_cache(context.gateway_id),
        leadership(context),
        callbacks(context, leadership, content_cache, stored.callbacks),
        hub(context, callbacks),
        publisher(context),
        pings(context, leadership, publisher, stored.pings),
        follower(context, leadership, publisher, stored.follows),
        health_replicator(context, leadership,
                          [this] { return CollectHealth(callbacks, follower); }),
        router(context, hub, publisher, pings, content_cache, follower),
        admin(CreateAdmin(context, callbacks, follower, health_replicator)) {}

  Context context;
  ContentCache content_cache;
  LeadershipMonitor leadership;
  CallbackRegistry callbacks;
  Hub hub;
  ContentPublisher publisher;
  PingQueue pings;
  Follower follower;
  HealthReplicator health_replicator;
  RequestRouter router;
  const std::unique_ptr<WebSubAdmin> admin;
};

class FrontendImpl final : public Frontend {
 public:
  FrontendImpl(Options options, std::shared_ptr<const Certificates> certificates)
      : options_(std::move(options)), certificates_(std::move(certificates)) {}

  ~FrontendImpl() override {
    metrics_collector_.Reset();
    loop_.RunAndWait([this] {
      server_ = nullptr;
      components_.reset();
    });
  }

  absl::Status Initialize(Broker& broker, Authenticator& authenticator,
                          const Environment& environment) {
    const absl::StatusOr<StoredState> stored = LoadStoredState(broker.metadata_store());
    if (!stored.ok()) return wire::WithPrefix("cannot read WebSub's records: ", stored.status());
    // This is a single task, so no request is handled before the components exist.
    absl::Status status;
    loop_.RunAndWait(
        [&] { status = CreateComponents(broker, authenticator, environment, *stored); });
    if (!status.ok()) return status;
    metrics_collector_ = environment.metrics.AddCollector([this](auto& families) {
      loop_.RunAndWait([&] {
        CollectStateGauges(components_->callbacks, components_->follower,
                           components_->health_replicator, families);
      });
    });
    return absl::OkStatus();
  }

  const std::string& address() const override { return server_->address(); }
  const std::string& gateway_id() const override { return components_->context.gateway_id; }
  WebSubAdmin& admin() override { return *components_->admin; }

  void Drain(absl::Duration timeout) override {
    const absl::Time deadline = absl::Now() + timeout;
    loop_.RunAndWait([this] {
      is_draining_ = true;
      components_->leadership.Resign();
    });
    while (IsBusy() && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(5));
  }

 private:
  bool IsBusy() const {
    bool is_busy = false;
    loop_.RunAndWait([&] {
      is_busy = pending_request_count_ > 0 || components_->callbacks.HasDeliveriesInFlight();
    });
    return is_busy;
  }

  http::ServerOptions BuildServerOptions(const Environment& environment) {
    http::ServerOptions server_options = {
        .listen = options_.listen,
        .max_body_bytes = environment.limits.max_message_bytes,
        .max_connections =
            std::min(options_.max_connections, GetDescriptorBudget().http_connections),
        .max_buffered_bytes = environment.memory.limit() / 2,
        .memory_budget = &environment.memory,
        .idle_timeout = options_.idle_timeout,
        .admit_request = [this](const http::Request& request) {
          return components_->router.AdmitRequest(request);
        }};
    if (certificates_) server_options.tls = [this] { return certificates_->current()->context; };
    return server_options;
  }

  absl::Status CreateComponents(Broker& broker, Authenticator& authenticator,
                                const Environment& environment, const StoredState& stored) {
    auto server = http::Server::Start(BuildServerOptions(environment), loop_,
                                      std::bind_front(&FrontendImpl::HandleRequest, this));
    if (!server.ok()) return wire::WithPrefix("--http-listen: ", server.status());
    const UrlMapper url_mapper(options_, (*server)->address(), (*server)->is_loopback(),
                               certificates_ != nullptr);
    std::vector<std::string> networks = options_.allowed_networks;
    if (url_mapper.is_private()) networks.insert(networks.end(), {"127.0.0.0/8", "::1"});
    const auto guard = http::AddressGuard::Create(networks, options_.denied_networks);
    if (!guard.ok()) return wire::WithPrefix("--websub-allow-network: ", guard.status());

    Context context = {.options = options_,
                       .broker = broker,
                       .authenticator = authenticator,
                       .environment = environment,
                       .loop = loop_,
                       .worker_pool = worker_pool_,
                       .url_mapper = url_mapper,
                       .address_guard = *guard,
                       .gateway_id = stored.gateway_id,
                       .metrics = WebSubMetrics(environment.metrics)};
    SUBGATE_RETURN_IF_ERROR(CreateHttpClients(context));
    server_ = *std::move(server);
    components_.emplace(std::move(context), stored);
    return absl::OkStatus();
  }

  void HandleRequest(http::Request request, const http::Responder& respond) {
    if (is_draining_) {
      return respond(MakeErrorResponse(
          wire::Error(wire::Reason::kDraining, "the gateway is shutting down; try again")));
    }
    ++pending_request_count_;
    components_->router.ServeRequest(std::move(request), [this, respond](http::Response response) {
      --pending_request_count_;
      respond(std::move(response));
    });
  }

  const Options options_;
  const std::shared_ptr<const Certificates> certificates_;
  EventLoop loop_;
  const WorkerPool worker_pool_;
  std::unique_ptr<http::Server> server_;
  std::optional<Components> components_;
  ScopedHandle metrics_collector_;
  // Accessed only on the event loop.
  bool is_draining_ = false;
  int pending_request_count_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Frontend>> Frontend::Start(
    const Options& options, Broker& broker, Authenticator& authenticator,
    std::shared_ptr<const Certificates> certificates, const Environment& environment) {
  auto frontend = std::make_unique<FrontendImpl>(options, std::move(certificates));
  SUBGATE_RETURN_IF_ERROR(frontend->Initialize(broker, authenticator, environment));
  return frontend;
}

}  // namespace subgate::websub
