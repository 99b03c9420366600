// Sends publishes to the keeper, and reports them in the order in which they came.
#pragma once

#include <deque>
#include <memory>

#include "server/backends/nats/store/store.h"
#include "server/backends/nats/store/uplink.h"

namespace subgate::nats::js {

// Refuses a call that nothing else would keep from piling up, while too much waits for the keeper.
absl::Status CheckWaitingRoom(const Uplink& uplink);

// Thread-safe.
class Forwarder {
 public:
  explicit Forwarder(Uplink& uplink) : uplink_(uplink) {}

  // As Store::Publish(). If `repeatable`, a second copy does no harm, or less than a loss.
  Flow Publish(Store::Publication publication, bool repeatable);

 private:
  struct Ticket;

  bool OnReply(const std::shared_ptr<Ticket>& ticket, const absl::Status& status,
               std::string_view body);
  void Report();

  Uplink& uplink_;
  Mutex mutex_;
  std::deque<std::shared_ptr<Ticket>> line_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace subgate::nats::js
