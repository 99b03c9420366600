#include "server/backends/embedded/embedded_broker.h"

#include <functional>
#include <utility>

#include "server/backends/embedded/durable_engine.h"
#include "server/broker/publish_pipeline.h"
#include "server/router/live_router.h"
#include "server/util/log.h"

namespace subgate {
namespace {

class RouterStage final : public LiveStage {
 public:
  RouterStage(router::LiveRouter& router, const PublishOptions& options)
      : router_(router), options_(options) {}

  absl::StatusOr<bool> Deliver(const Batch& batch, std::span<const uint32_t> /*original_indexes*/,
                               std::span<MessageOutcome> outcomes,
                               absl::FunctionRef<absl::Status()> accept) override {
    absl::StatusOr<router::Backpressure> pressure =
        router_.Publish(batch, options_, outcomes, accept);
    if (!pressure.ok()) return pressure.status();
    pressure_ = *std::move(pressure);
    return pressure_.requires_pause();
  }
  void PausePublisher(BackpressureToken token) override {
    router_.PausePublisher(pressure_, std::move(token));
  }

 private:
  router::LiveRouter& router_;
  const PublishOptions& options_;
  router::Backpressure pressure_;
};

class EmbeddedBroker final : public Broker {
 public:
  EmbeddedBroker(const BackendOptions& options, const Environment& environment)
      : environment_(environment),
        router_(options.subscriber_buffer_bytes, options.table_bytes, environment_),
        deduplicator_(options.duplicate_window, options.max_duplicate_ids, environment_) {}

  absl::Status Open(const BackendOptions& options) {
    absl::StatusOr<std::unique_ptr<DurableEngine>> engine =
        DurableEngine::Open({.path = options.data_dir}, options, environment_,
                            [this](Batch event) { PublishEvent(std::move(event)); });
    if (!engine.ok()) return engine.status();
    engine_ = *std::move(engine);
    return engine_->ForEachFingerprintRow(
        std::bind_front(&Deduplicator::RestoreIds, &deduplicator_));
  }

  Capabilities capabilities() const override { return {}; }
  absl::Status CheckReady() const override { return absl::OkStatus(); }

  Flow Publish(Batch batch, const PublishOptions& options, PublishDone done) override {
    RouterStage live(router_, options);
    return RunPublish({.live = live,
                       .store = *engine_,
                       .deduplicator = deduplicator_,
                       .memory = environment_.memory},
                      std::move(batch), options, std::move(done));
  }

  absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(SubscribeOptions options,
                                                          Waker waker) override {
    if (absl::Status status = CheckSubscribeOptions(options, environment_.limits); !status.ok()) {
      return status;
    }
    if (options.durable.empty()) return router_.Subscribe(std::move(options), std::move(waker));
    return engine_->Subscribe(options, std::move(waker));
  }

  void ReportGap(const std::vector<std::string>& patterns) override { router_.ReportGap(patterns); }

  SubscriptionList ListSubscriptions(size_t limit) override {
    return router_.ListSubscriptions(limit);
  }

  std::unique_ptr<Requester> NewRequester(ReplyHandler handler) override {
    return router_.NewRequester(std::move(handler));
  }

  void BeginDrain() override {
    router_.BeginDrain();
    engine_->BeginDrain();
  }

  void StopWaiting() override { engine_->StopWaiting(); }

  Durables& durables() override { return engine_->durables(); }
  MetadataStore& metadata_store() override { return engine_->metadata_store(); }

 private:
  void PublishEvent(Batch event) {
    Publish(std::move(event), {}, [](const absl::StatusOr<PublishResult>& result) {
      if (result.ok()) return;
      Log(LogLevel::kWarning, "an event was not published: ", result.status().message());
    });
  }

  const Environment environment_;
  router::LiveRouter router_;
  Deduplicator deduplicator_;
  // Declared last, because its destructor runs callbacks that use the other members.
  std::unique_ptr<DurableEngine> engine_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Broker>> OpenEmbeddedBroker(const BackendOptions& options,
                                                           const Environment& environment) {
  auto broker = std::make_unique<EmbeddedBroker>(options, environment);
  if (absl::Status status = broker->Open(options); !status.ok()) return status;
  return broker;
}

}  // namespace subgate
