// Frames of any size, in order and each once, between a gateway and the keeper.
//
// Core NATS limits a message's size, loses messages when a connection moves, and cuts off a client
// that is sent too much. So frames are laid end to end and sent in packets, within a window, and
// what is not acknowledged is sent again. Frames that queue meanwhile share a packet.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server/backends/nats/store/protocol.h"

namespace subgate::nats::js {

struct Packet {
  std::string_view gateway;  // Whose session it is, and which of its sessions.
  uint64_t session = 0;
  bool reset = false;     // The sender does not have that session, or no longer.
  uint64_t received = 0;  // How many bytes it has had.
  uint64_t offset = 0;
  std::string_view bytes = {};

  static void Fields(auto& packet, auto& code) {
    code(packet.gateway, packet.session, packet.reset, packet.received, packet.offset,
         packet.bytes);
  }
};

// One end. For one thread.
class Channel {
 public:
  struct Wiring {
    std::string gateway;
    uint64_t session = 0;
    size_t max_packet_bytes = 0;
    std::function<void(std::string packet)> send;
    // Asks for a call of Flush(), once the work in hand is done. It may be empty.
    std::function<void()> schedule;
  };

  explicit Channel(Wiring wiring);

  uint64_t session() const { return wiring_.session; }
  // The bytes that the other end has not acknowledged.
  size_t backlog() const { return outbox_start_ + outbox_.size() - acknowledged_; }
  // How many beats have passed without a packet. They are counted rather than timed, so that a
  // pause of this process is not held against the other.
  int silent_beats() const { return silent_beats_; }
  bool dead() const;

  void Send(const Frame& frame);
  void Flush();
  // `take` gets each frame that `packet` completes. It may send, but not destroy the channel.
  void Receive(const Packet& packet, const std::function<void(const Frame&)>& take);
  // Call it every kBeat.
  void Beat();
  // Tells the other end what has been received, at once.
  void Acknowledge() { SendPacket({}); }
  // Tells it that the session is over.
  void Reset();

 private:
  void Schedule();
  void SendPacket(std::string_view bytes);

  const Wiring wiring_;
  bool scheduled_ = false;
  int silent_beats_ = 0;
  int stalled_beats_ = 0;

  std::string outbox_;
  uint64_t outbox_start_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t sent_ = 0;

  std::string inbox_;  // The start of a frame.
  uint64_t received_ = 0;
  uint64_t reported_ = 0;
};

}  // namespace subgate::nats::js
