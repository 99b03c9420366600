// This gateway's durable consumers. Each pulls from the keeper when its frontend asks for more, and
// attaches again by itself when the keeper changes.
#pragma once

#include <map>
#include <memory>

#include "server/backends/nats/store/uplink.h"
#include "server/broker/subscription.h"

namespace subgate::nats::js {

class Consumers {
 public:
  Consumers(Uplink& uplink, Durables& durables, MemoryBudget& memory)
      : uplink_(uplink), durables_(durables), memory_(memory) {}

  // These two are thread-safe.
  std::unique_ptr<Subscription> Subscribe(SubscribeOptions options, Waker waker);
  void BeginDrain();

  // For the uplink's loop, as is all that is private.
  void OnSession(bool connected);
  void OnFrame(const Frame& frame);
  void OnBeat();

 private:
  struct Consumer;
  class Handle;

  void Attach(Consumer& consumer);
  void Pull(Consumer& consumer, size_t max_bytes);
  void Detach(Consumer& consumer);
  void Judge(Consumer& consumer, std::string_view question);
  void End(Consumer& consumer, const absl::Status& status);
  void ReleaseUntaken(Consumer& consumer);

  Uplink& uplink_;
  Durables& durables_;
  MemoryBudget& memory_;
  bool draining_ = false;
  uint64_t last_id_ = 0;
  std::map<uint64_t, std::shared_ptr<Consumer>> consumers_;
};

}  // namespace subgate::nats::js
