// The interface between the frontends, which implement protocols, and the backends, which route and
// store messages. tests/contract specifies what every backend must do.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/broker/batch.h"
#include "server/broker/durables.h"
#include "server/broker/limits.h"
#include "server/broker/metadata_store.h"
#include "server/broker/publish.h"
#include "server/broker/requester.h"
#include "server/broker/subscription.h"
#include "server/metrics/registry.h"
#include "server/util/bytes.h"
#include "server/util/clock.h"

namespace subgate {

// The services that frontends and backends share. They outlive both.
struct Environment {
  Clock& clock;
  MemoryBudget& memory;
  metrics::Registry& metrics;
  Limits limits;
};

// The features that differ between backends.
struct Capabilities {
  // If false, MessageOutcome::receivers omits live subscribers, and frontends do not report it.
  bool counts_receivers = true;
  // If false, a full live subscriber does not pause its publishers.
  bool paces_publishers = true;
};

// Thread-safe, and no call blocks. A call may run callbacks, including those of other callers, so
// hold no lock. Subscriptions and requesters must be destroyed before their broker.
class Broker {
 public:
  virtual ~Broker() = default;

  virtual Capabilities capabilities() const = 0;
  // Returns an error while the backend cannot serve calls.
  virtual absl::Status CheckReady() const = 0;

  // Publishes all of `batch` or none of it. One caller's batches keep their order. `done` runs
  // once, on any thread and possibly inside this call, when the batch is persisted, no full
  // subscriber pauses it, and `wait_for` has completed.
  virtual Flow Publish(Batch batch, const PublishOptions& options, PublishDone done) = 0;

  // Rejects invalid options. Later failures are reported in Delivery::end.
  virtual absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(SubscribeOptions options,
                                                                  Waker waker) = 0;

  // Sends a kGap notice to the live subscriptions whose patterns overlap `patterns`.
  virtual void ReportGap(const std::vector<std::string>& patterns) = 0;

  // Lists up to `limit` of this gateway's live subscriptions, the fullest buffers first.
  virtual SubscriptionList ListSubscriptions(size_t limit) = 0;

  virtual std::unique_ptr<Requester> NewRequester(ReplyHandler handler) = 0;

  // Starts the shutdown: durable consumers receive no more messages, and those that they leave
  // unacknowledged are not charged an attempt. Everything else continues.
  virtual void BeginDrain() = 0;
  // After this call, `wait_for` times out immediately.
  virtual void StopWaiting() = 0;

  virtual Durables& durables() = 0;
  virtual MetadataStore& metadata_store() = 0;
};

}  // namespace subgate
