// Carries packets between gateways over core NATS, and within one gateway without it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "server/backends/nats/connection.h"
#include "server/backends/nats/store/threads.h"

namespace subgate::nats::js {

// Thread-safe. Packets can be lost.
class Switchboard {
 public:
  using Handler = std::function<void(const std::string& packet)>;

  explicit Switchboard(Connection& connection) : connection_(connection) {}

  size_t max_packet_bytes() const { return connection_.max_payload(); }

  // Runs `handler` on `loop` for each packet, until the result is dropped.
  std::shared_ptr<void> Listen(const std::string& address, std::shared_ptr<Loop> loop,
                               Handler handler) {
    const Inlet inlet = [loop = std::move(loop), handler = std::move(handler)](std::string packet) {
      loop->Post([handler, packet = std::move(packet)] { handler(packet); });
    };
    const auto subscription = std::make_shared<ScopedHandle>(connection_.Subscribe(
        address, "", [inlet](InboundMessage message) { inlet(std::string(message.data())); }));
    const Lock lock(mutex_);
    inlets_[address] = inlet;
    return {this, [address, subscription](Switchboard* switchboard) {
              const Lock lock(switchboard->mutex_);
              switchboard->inlets_.erase(address);
            }};
  }

  void Send(const std::string& address, std::string packet) {
    {
      const Lock lock(mutex_);
      const auto local = inlets_.find(address);
      if (local != inlets_.end()) return local->second(std::move(packet));
    }
    connection_.Post(
        [address, packet = std::move(packet)](MessageWriter& writer) {
          return writer.Write({.subject = address, .data = packet});
        },
        {});
  }

 private:
  using Inlet = std::function<void(std::string)>;

  Connection& connection_;
  Mutex mutex_;
  std::map<std::string, Inlet> inlets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace subgate::nats::js
