#include "server/backends/embedded/durable_engine.h"

#include <utility>

#include "server/backends/embedded/durable_admin.h"
#include "server/backends/embedded/embedded_metadata_store.h"
#include "server/backends/embedded/embedded_storage.h"
#include "server/backends/embedded/publish_writer.h"
#include "server/backends/embedded/storage_thread.h"
#include "server/durable/admission.h"
#include "server/durable/metrics_collector.h"
#include "server/durable/subscription.h"

namespace subgate {
namespace embedded {
namespace {

class EmbeddedDurableEngine final : public DurableEngine {
 public:
  EmbeddedDurableEngine(std::unique_ptr<EmbeddedStorage> storage, EventPublisher publish_event)
      : storage_(std::move(storage)), thread_(*storage_, std::move(publish_event)) {}

  absl::StatusOr<Admission> Admit(const Batch& batch, const PublishOptions& options) override {
    return durable::Admit(engine_, batch, options);
  }

  Flow Store(Admission admission, Batch batch, std::string fingerprints, OnStored on_stored,
             OnConfirmed on_confirmed) override {
    PendingPublish publish{.batch = std::move(batch),
                           .fingerprints = std::move(fingerprints),
                           .on_stored = std::move(on_stored),
                           .on_confirmed = std::move(on_confirmed)};
    publish.plan.reset(
        static_cast<durable::AdmissionPlan*>(std::move(admission).TakePlan().release()));
    publish.cost = EstimatePublishCost(publish);
    if (publish.on_confirmed) publish.start_time = state_.clock().Now();
    const EngineLock lock(state_);
    return storage_->queue().AddPublish(std::move(publish));
  }

  absl::Status ForEachFingerprintRow(
      absl::FunctionRef<void(absl::Time, std::string_view)> visit) override {
    return storage_->queue().RunSingleStep(
        [&] { return storage_->deduplication_log().ForEach(state_.clock().WallTime(), visit); });
  }

  absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(const SubscribeOptions& options,
                                                          Waker waker) override {
    return durable::Subscribe(engine_, options, std::move(waker));
  }

  void BeginLeaving(Subscription& subscription) override { durable::BeginLeaving(subscription); }

  void BeginDrain() override {
    const EngineLock lock(state_);
    state_.BeginDrain();
  }

  void BeginHandover() override {
    const EngineLock lock(state_);
    state_.BeginDrain();
    const absl::Time now = state_.clock().Now();
    for (const auto& [name, durable] : engine_.catalog().durables()) {
      durable->PostponeInFlight(now);
      durable->Update(now);
    }
  }

  void StopWaiting() override {
    const EngineLock lock(state_);
    engine_.confirmations().TimeOutAll();
  }

  void StopWaiting(const PublisherState& publisher) override {
    const EngineLock lock(state_);
    engine_.confirmations().TimeOutPublisher(publisher);
  }

  Durables& durables() override { return *durables_; }
  MetadataStore& metadata_store() override { return *metadata_store_; }

 private:
  const std::unique_ptr<EmbeddedStorage> storage_;
  durable::EngineState& state_ = storage_->state();
  durable::EngineContext& engine_ = storage_->engine();
  const std::unique_ptr<Durables> durables_ = NewDurableAdmin(*storage_);
  const std::unique_ptr<MetadataStore> metadata_store_ = NewEmbeddedMetadataStore(*storage_);
  StorageThread thread_;
  const ScopedHandle collector_ = state_.environment().metrics.AddCollector(
      [this](auto& families) { durable::CollectMetrics(engine_, families); });
};

}  // namespace
}  // namespace embedded

absl::StatusOr<std::unique_ptr<DurableEngine>> DurableEngine::Open(embedded::Location location,
                                                                   const BackendOptions& options,
                                                                   const Environment& environment,
                                                                   EventPublisher publish_event) {
  auto storage = embedded::EmbeddedStorage::Open(std::move(location), options, environment);
  SUBGATE_RETURN_IF_ERROR(storage.status());
  return std::make_unique<embedded::EmbeddedDurableEngine>(*std::move(storage),
                                                           std::move(publish_event));
}

}  // namespace subgate
