// The JetStream half of the NATS backend: durables, duplicate ids and the frontends' metadata.
// docs/cluster-storage.md explains how it works.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/backends/nats/connection.h"
#include "server/broker/broker.h"

namespace subgate::nats {

// Thread-safe, and no call blocks but Open(), AwaitReady() and the destructor. Callbacks run with
// no lock held, on any thread, and must not block.
class Store {
 public:
  // Publishes one of the gateway's own events, as Broker::Publish() would.
  using Announce = std::function<void(Batch)>;
  // One outcome for each message. `receivers` counts only durables.
  using OnStored = std::function<void(absl::StatusOr<std::vector<MessageOutcome>>)>;
  using OnConfirmed = std::function<void(absl::StatusOr<std::vector<Confirmation>>)>;

  struct Publication {
    Batch batch;
    // Its `publisher` is only compared with null. kStorage is checked here, and so is kReceiver,
    // against `indexes_without_receiver`.
    PublishOptions options = {};
    // The indexes of the messages that are known to have no live receiver, in ascending order. If
    // no durable keeps one either, its id is not used up.
    std::vector<uint32_t> indexes_without_receiver = {};
    // Runs once, when the batch is safe or refused: in the order of the calls, but for a refusal,
    // which may come inside the call. Deliver live only after an OK, and leave out the duplicates.
    OnStored on_stored = {};
    // Runs once after an `on_stored` that got OK, if there is a `wait_for`. Otherwise never. An
    // error says that the batch is stored, but what became of it is not known.
    OnConfirmed on_confirmed = {};
  };

  // Returns at once, and connects in the background. It fails only for options that cannot work.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const Options& options,
                                                     const Environment& environment,
                                                     Announce announce);
  // Runs the outstanding callbacks, and perhaps `announce`.
  virtual ~Store() = default;

  // OK while it knows the current durables. Otherwise it says why not.
  virtual absl::Status CheckReady() const = 0;
  // Waits until it is ready and can store, for `timeout` at most, and returns why not.
  virtual absl::Status AwaitReady(absl::Duration timeout) = 0;

  // Whether `batch` has to go through Publish(): it has an id, a durable may match it, or `options`
  // ask about durables. If not, nothing is stored and nothing is a duplicate. Refuse the batch if
  // this fails. It takes no exclusive lock and allocates nothing.
  virtual absl::StatusOr<bool> IsRequiredFor(const Batch& batch, const PublishOptions& options) = 0;
  // False if no durable keeps `subject`. It stays true for a moment after the last one is deleted.
  virtual bool MayKeep(std::string_view subject) = 0;
  // Drops duplicates and stores the rest, all or none. kPause: send no more until `on_stored`.
  virtual Flow Publish(Publication publication) = 0;

  // As in Broker, for valid options that name a durable.
  virtual absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(SubscribeOptions options,
                                                                  Waker waker) = 0;
  // Moves `connection` whenever its server is cut off from the cluster, until the result is
  // dropped, which must be before either the connection or the store is.
  virtual ScopedHandle MonitorConnection(Connection& connection) = 0;

  virtual void BeginDrain() = 0;
  virtual void StopWaiting() = 0;
  virtual Durables& durables() = 0;
  virtual MetadataStore& metadata_store() = 0;
};

}  // namespace subgate::nats
