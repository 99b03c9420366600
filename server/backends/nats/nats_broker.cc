#include "server/backends/nats/nats_broker.h"

#include <atomic>
#include <future>
#include <optional>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "server/backends/nats/cluster_publisher.h"
#include "server/backends/nats/live_subscriptions.h"
#include "server/backends/nats/queue_group_forwarder.h"
#include "server/util/log.h"
#include "server/util/status_macros.h"
#include "wire/text.h"

namespace subgate::nats {
namespace {

constexpr absl::Duration kHeartbeatInterval = absl::Seconds(1);
// The time that shutdown waits for queue group messages to be forwarded.
constexpr absl::Duration kForwardingTimeout = absl::Seconds(1);

void LogUnpublishedEvent(const absl::Status& cause) {
  Log(LogLevel::kWarning, "an event was not published: ", cause.message());
}

class NatsBroker final : public Broker {
 public:
  NatsBroker(const Options& options, const Environment& environment)
      : environment_(environment),
        metrics_(environment.metrics),
        inbox_prefix_(absl::StrCat(wire::ToAbsl(wire::kInboxPrefix), gateway_name_, ".")),
        router_(options.backend.subscriber_buffer_bytes, options.backend.table_bytes, environment_,
                MakeRelay()),
        batcher_(router_, environment_) {}

  ~NatsBroker() override {
    {
      const Lock lock(timer_target_->mutex);
      timer_target_->broker = nullptr;
    }
    is_open_ = false;
    if (peers_ == nullptr) return;
    LeaveCluster();
    // From here on, outstanding publishes fail without reaching the store.
    connection_->Close();
    peers_->Stop();
    health_check_.Reset();
    store_.reset();
    if (is_connected_) metrics_.connected.Add(-1);
  }

  absl::Status Open(const Options& options, const std::function<bool()>& is_cancelled) {
    SUBGATE_RETURN_IF_ERROR(OpenConnection(options.connection));
    absl::StatusOr<std::unique_ptr<Store>> store =
        Store::Open(options, environment_, [this](const Batch& event) { PublishEvent(event); });
    SUBGATE_RETURN_IF_ERROR(store.status());
    store_ = *std::move(store);
    health_check_ = store_->MonitorConnection(*connection_);
    publisher_.emplace(router_, *peers_, *outbound_queue_, *store_, environment_.memory);
    is_open_ = true;
    SUBGATE_RETURN_IF_ERROR(WaitUntilReady(is_cancelled));
    const Lock lock(timer_target_->mutex);
    timer_target_->broker = this;
    SendPeriodicHeartbeat();
    return absl::OkStatus();
  }

  Capabilities capabilities() const override {
    return {.counts_receivers = false, .paces_publishers = false};
  }

  absl::Status CheckReady() const override {
    SUBGATE_RETURN_IF_ERROR(connection_->CheckReady());
    return store_->CheckReady();
  }

  Flow Publish(Batch batch, const PublishOptions& options, PublishDone done) override {
    return publisher_->Publish(std::move(batch), options, std::move(done));
  }

  absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(SubscribeOptions options,
                                                          Waker waker) override {
    SUBGATE_RETURN_IF_ERROR(CheckSubscribeOptions(options, environment_.limits));
    if (!options.durable.empty()) return store_->Subscribe(std::move(options), std::move(waker));
    return live_subscriptions_->Subscribe(std::move(options), std::move(waker));
  }

  void ReportGap(const std::vector<std::string>& patterns) override {
    peers_->BroadcastGap(patterns);
  }

  SubscriptionList ListSubscriptions(size_t limit) override {
    return router_.ListSubscriptions(limit);
  }

  std::unique_ptr<Requester> NewRequester(ReplyHandler handler) override {
    return router_.NewRequester(std::move(handler));
  }

  void BeginDrain() override {
    router_.BeginDrain();
    store_->BeginDrain();
  }

  void StopWaiting() override { store_->StopWaiting(); }
  Durables& durables() override { return store_->durables(); }
  MetadataStore& metadata_store() override { return store_->metadata_store(); }

 private:
  // The heartbeat timer may fire after the broker is destroyed, and then finds `broker` null.
  struct TimerTarget {
    Mutex mutex;
    NatsBroker* broker ABSL_GUARDED_BY(mutex) = nullptr;
  };

  router::ClusterRelay MakeRelay() {
    return {
        .inbox_prefix = inbox_prefix_,
        .send_requests =
            [this](Batch requests, PublisherState* publisher, std::function<void()> resume) {
              return publisher_->SendRequests(std::move(requests), publisher, std::move(resume));
            },
        .reroute = [this](
                       const Batch& messages,
                       std::string_view group) { forwarder_->ForwardMessages(messages, group); }};
  }

  // Creates the connection for live messages and the components that use it.
  absl::Status OpenConnection(const ConnectionOptions& options) {
    const auto flush_inbound = [this] { batcher_.Flush(); };
    absl::StatusOr<std::unique_ptr<Connection>> connection = Connection::Open(
        options,
        {.name = "subgate",
         .ordered = true,
         .on_state_change = [this](bool connected) { HandleConnectionChange(connected); },
         .on_idle = flush_inbound},
        environment_.clock);
    SUBGATE_RETURN_IF_ERROR(connection.status());
    connection_ = *std::move(connection);
    peers_ = std::make_shared<PeerRegistry>(gateway_name_, *connection_, router_, environment_,
                                            flush_inbound);
    outbound_queue_.emplace(*connection_, *peers_, environment_);
    forwarder_.emplace(gateway_name_, *connection_, *peers_, batcher_, environment_);
    live_subscriptions_.emplace(router_, *connection_, batcher_, environment_);
    reply_subscription_ = connection_->Subscribe(
        inbox_prefix_ + "*", "", [this](const InboundMessage& reply) { batcher_.AddReply(reply); });
    peers_->Start();
    const absl::Status status = connection_->WaitForFirstAttempt();
    return absl::IsFailedPrecondition(status) ? status : absl::OkStatus();
  }

  absl::Status WaitUntilReady(const std::function<bool()>& is_cancelled) {
    absl::Status logged_status;
    const absl::Time start_time = absl::Now();
    while (true) {
      absl::Status status = store_->AwaitReady(absl::Milliseconds(250));
      if (absl::IsFailedPrecondition(status)) return status;
      if (status.ok()) status = FlushAndWait();
      if (status.ok()) return status;
      if (is_cancelled()) return wire::WithPrefix("stopped while waiting for NATS: ", status);
      if (absl::Now() - start_time > absl::Seconds(2) && status != logged_status) {
        Log(LogLevel::kInfo, "waiting for NATS: ", status.message());
        logged_status = status;
      }
      absl::SleepFor(absl::Milliseconds(20));
    }
  }

  absl::Status FlushAndWait() {
    const auto result = std::make_shared<std::promise<absl::Status>>();
    connection_->Flush([result](absl::Status status) { result->set_value(std::move(status)); });
    return result->get_future().get();
  }

  // Waits until the undelivered messages of the last queue group members reach other gateways.
  void LeaveCluster() {
    const absl::Time deadline = absl::Now() + kForwardingTimeout;
    peers_->AnnounceShutdown();
    while (FlushAndWait().ok() && forwarder_->pending_run_count() > 0 && absl::Now() < deadline) {
      absl::SleepFor(absl::Milliseconds(5));
    }
  }

  void HandleConnectionChange(bool connected) {
    is_connected_ = connected;
    metrics_.connected.Add(connected ? 1 : -1);
    if (!is_open_) return;
    if (connected) {
      peers_->SendHeartbeat(/*reconnected=*/true);
    } else {
      metrics_.disconnects.Add();
    }
    // Also reported on reconnect, because a subscriber that resynchronized during the outage has
    // missed the messages since.
    router_.ReportGap(GetCatchAllPatterns());
  }

  void SendPeriodicHeartbeat() {
    peers_->SendHeartbeat(/*reconnected=*/false);
    environment_.clock.After(kHeartbeatInterval, [target = timer_target_] {
      const Lock lock(target->mutex);
      if (target->broker != nullptr) target->broker->SendPeriodicHeartbeat();
    });
  }

  void PublishEvent(const Batch& event) {
    if (!is_open_) {
      LogUnpublishedEvent(absl::UnavailableError("the gateway is starting or stopping"));
      return;
    }
    Publish(event, {}, [](const absl::StatusOr<PublishResult>& result) {
      if (!result.ok()) LogUnpublishedEvent(result.status());
    });
  }

  const Environment environment_;
  NatsMetrics metrics_;
  const std::string gateway_name_ = GenerateUniqueToken();
  const std::string inbox_prefix_;
  const std::shared_ptr<TimerTarget> timer_target_ = std::make_shared<TimerTarget>();
  std::atomic<bool> is_open_ = false;  // True while all the members below are initialized.
  std::atomic<bool> is_connected_ = false;

  router::LiveRouter router_;
  InboundBatcher batcher_;
  std::unique_ptr<Connection> connection_;
  std::shared_ptr<PeerRegistry> peers_;
  std::optional<OutboundQueue> outbound_queue_;
  std::optional<QueueGroupForwarder> forwarder_;
  std::optional<LiveSubscriptions> live_subscriptions_;
  ScopedHandle reply_subscription_;
  std::unique_ptr<Store> store_;
  ScopedHandle health_check_;
  std::optional<ClusterPublisher> publisher_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Broker>> OpenBroker(const Options& options,
                                                   const Environment& environment,
                                                   const std::function<bool()>& is_cancelled) {
  auto broker = std::make_unique<NatsBroker>(options, environment);
  SUBGATE_RETURN_IF_ERROR(broker->Open(options, is_cancelled));
  return broker;
}

}  // namespace subgate::nats
