#include "server/durable/subscription.h"

#include <optional>
#include <utility>

#include "server/durable/config.h"
#include "server/util/status_macros.h"

namespace subgate::durable {
namespace {

class DurableSubscription final : public Subscription {
 public:
  DurableSubscription(EngineState& state, DurablePtr durable, std::shared_ptr<Consumer> consumer)
      : state_(state), durable_(std::move(durable)), consumer_(std::move(consumer)) {}

  ~DurableSubscription() override {
    const EngineLock lock(state_);
    durable_->Detach(*consumer_);
    durable_->Update(state_.clock().Now());
  }

  Delivery Dequeue(size_t max_bytes) override {
    Delivery delivery;
    DeliveryBuilder builder;
    {
      const EngineLock lock(state_);
      delivery.end = consumer_->end_status();
      // The subscription is confirmed only once its durable is persisted.
      if (!delivery.end.ok() || !durable_->saved()) return delivery;
      if (!confirmed_) {
        confirmed_ = true;
        delivery.notice = {.kind = Notice::Kind::kSubscribed,
                           .ack_wait = durable_->config().ack_wait};
        return delivery;
      }
      durable_->Dequeue(*consumer_, max_bytes, builder);
    }
    if (!builder.empty()) delivery.records.push_back(builder.Encode(state_.environment().memory));
    delivery.message_count = builder.size();
    return delivery;
  }

  absl::Status ended() const override {
    const EngineLock lock(state_);
    return consumer_->end_status();
  }

  void BeginLeaving() {
    const EngineLock lock(state_);
    consumer_->BeginLeaving();
  }

 private:
  EngineState& state_;
  const DurablePtr durable_;
  const std::shared_ptr<Consumer> consumer_;  // The engine lock guards the pointee.
  bool confirmed_ SUBGATE_ENGINE_GUARDED = false;
};

// The arguments of SubscribeOptions::may_attach.
struct AttachTarget {
  DurableConfig config;
  // Set if the durable has to be created: the number of durables that its owner has.
  std::optional<size_t> owned_count;

  bool operator==(const AttachTarget&) const = default;
};

absl::StatusOr<AttachTarget> FindAttachTarget(
    const Catalog& catalog, const SubscribeOptions& options) SUBGATE_ENGINE_LOCKED {
  const absl::StatusOr<DurablePtr> durable = catalog.GetDurable(options.durable);
  if (durable.ok()) return AttachTarget{(*durable)->config(), std::nullopt};
  if (options.patterns.empty()) return durable.status();
  return AttachTarget{
      {.name = options.durable, .patterns = options.patterns, .owner = options.owner},
      catalog.CountOwnedBy(options.owner)};
}

absl::StatusOr<std::unique_ptr<Subscription>> AttachConsumer(EngineContext& engine,
                                                             const AttachTarget& target,
                                                             const SubscribeOptions& options,
                                                             Waker& waker) SUBGATE_ENGINE_LOCKED {
  if (!options.patterns.empty()) {
    SUBGATE_RETURN_IF_ERROR(CheckSamePatterns(target.config, options.patterns));
  }
  const absl::StatusOr<DurablePtr> found = target.owned_count
                                               ? engine.catalog().CreateDurable(target.config)
                                               : engine.catalog().GetDurable(options.durable);
  SUBGATE_RETURN_IF_ERROR(found.status());
  const DurablePtr& durable = *found;
  EngineState& state = engine.state();
  const std::shared_ptr<Consumer> consumer =
      durable->Attach(std::move(waker), options.max_in_flight);
  durable->Update(state.clock().Now());
  if (!durable->saved()) {
    engine.storage().RunAfterSave([&state, durable, consumer](const absl::Status& status) {
      const EngineLock lock(state);
      if (status.ok()) {
        durable->WakeConsumer(*consumer);
      } else {
        durable->EndConsumer(*consumer, status);
      }
    });
  }
  return std::make_unique<DurableSubscription>(state, durable, consumer);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(EngineContext& engine,
                                                        const SubscribeOptions& options,
                                                        Waker waker) {
  SUBGATE_RETURN_IF_ERROR(CheckSubscribeOptions(options, engine.state().environment().limits));
  // `may_attach` runs without the lock, so it runs again if its arguments have changed meanwhile.
  std::optional<AttachTarget> approved;
  while (true) {
    absl::StatusOr<AttachTarget> target;
    {
      const EngineLock lock(engine.state());
      target = FindAttachTarget(engine.catalog(), options);
      SUBGATE_RETURN_IF_ERROR(target.status());
      if (!options.may_attach || approved == *target) {
        return AttachConsumer(engine, *target, options, waker);
      }
    }
    SUBGATE_RETURN_IF_ERROR(options.may_attach(target->config, target->owned_count));
    approved = *std::move(target);
  }
}

void BeginLeaving(Subscription& subscription) {
  static_cast<DurableSubscription&>(subscription).BeginLeaving();
}

}  // namespace subgate::durable
