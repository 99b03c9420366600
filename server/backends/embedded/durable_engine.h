// Durable subscriptions on RocksDB: the state machine of server/durable over an EmbeddedStorage.
// The embedded backend runs it on the local disk, and the NATS backend on files in JetStream.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/backends/embedded/location.h"
#include "server/broker/backend_options.h"
#include "server/broker/broker.h"
#include "server/broker/message_store.h"

namespace subgate {

// Thread-safe. Callbacks run without the engine lock, and must not block.
class DurableEngine : public MessageStore {
 public:
  // Publishes one of the gateway's own events.
  using EventPublisher = std::function<void(Batch)>;

  // Fails if the store at `location` is damaged, of a newer format or in use. `publish_event` is
  // not called before the first Subscribe() or Ack(), or after destruction has begun.
  static absl::StatusOr<std::unique_ptr<DurableEngine>> Open(embedded::Location location,
                                                             const BackendOptions& options,
                                                             const Environment& environment,
                                                             EventPublisher publish_event);
  // Commits the pending changes and runs the outstanding callbacks.
  ~DurableEngine() override = default;

  // Visits the unexpired fingerprints with the wall time of their commit, oldest first. Those of
  // several batches may be concatenated. It blocks on the disk.
  virtual absl::Status ForEachFingerprintRow(
      absl::FunctionRef<void(absl::Time, std::string_view)> visit) = 0;

  // Implements Broker::Subscribe() for `options` that name a durable.
  virtual absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(const SubscribeOptions& options,
                                                                  Waker waker) = 0;
  // Has the effect of AckChange::Action::kLeave on a subscription of this engine.
  virtual void BeginLeaving(Subscription& subscription) = 0;

  // As in Broker.
  virtual void BeginDrain() = 0;
  // Like BeginDrain(), for consumers that continue on the next engine to open the store. That
  // engine redelivers their in-flight messages only after the ack deadlines.
  virtual void BeginHandover() = 0;
  // As in Broker.
  virtual void StopWaiting() = 0;
  // Times out only the current `wait_for`s of `publisher`.
  virtual void StopWaiting(const PublisherState& publisher) = 0;

  virtual Durables& durables() = 0;
  virtual MetadataStore& metadata_store() = 0;
};

}  // namespace subgate
