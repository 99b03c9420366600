#include "server/backends/nats/store/channel.h"

#include <algorithm>

namespace subgate::nats::js {
namespace {

constexpr size_t kWindowBytes = size_t{4} << 20;
constexpr size_t kMaxPacketBytes = size_t{512} << 10;
constexpr size_t kPacketHeaderRoom = 128;
constexpr int kResendBeats = 4;
constexpr int kDeadBeats = 20;

}  // namespace

Channel::Channel(Wiring wiring) : wiring_(std::move(wiring)) {}

bool Channel::dead() const {
  return silent_beats_ >= kDeadBeats || stalled_beats_ >= 2 * kDeadBeats;
}

void Channel::Send(const Frame& frame) {
  const std::string head = Pack(frame.kind, frame.id, frame.status, frame.body.size());
  embedded::Encoder{outbox_}(head.size() + frame.body.size());
  outbox_.append(head).append(frame.body);
  Schedule();
}

void Channel::Schedule() {
  if (!std::exchange(scheduled_, true) && wiring_.schedule) wiring_.schedule();
}

void Channel::Flush() {
  scheduled_ = false;
  const size_t most = std::clamp(wiring_.max_packet_bytes, 2 * kPacketHeaderRoom, kMaxPacketBytes) -
                      kPacketHeaderRoom;
  while (sent_ < outbox_start_ + outbox_.size() && sent_ - acknowledged_ < kWindowBytes) {
    SendPacket(std::string_view(outbox_).substr(sent_ - outbox_start_, most));
  }
  if (received_ - reported_ >= kWindowBytes / 8) Acknowledge();
}

void Channel::SendPacket(std::string_view bytes) {
  wiring_.send(PackVersioned(Packet{.gateway = wiring_.gateway,
                                    .session = wiring_.session,
                                    .received = received_,
                                    .offset = sent_,
                                    .bytes = bytes}));
  sent_ += bytes.size();
  reported_ = received_;
}

void Channel::Reset() {
  wiring_.send(
      PackVersioned(Packet{.gateway = wiring_.gateway, .session = wiring_.session, .reset = true}));
}

void Channel::Receive(const Packet& packet, const std::function<void(const Frame&)>& take) {
  silent_beats_ = 0;
  if (packet.received > acknowledged_ && packet.received <= outbox_start_ + outbox_.size()) {
    acknowledged_ = packet.received;
    sent_ = std::max(sent_, acknowledged_);
    stalled_beats_ = 0;
    if (acknowledged_ - outbox_start_ >= outbox_.size() / 2) {
      outbox_.erase(0, acknowledged_ - outbox_start_);
      outbox_start_ = acknowledged_;
    }
    if (sent_ < outbox_start_ + outbox_.size()) Schedule();
  }
  // After a gap, or nothing new.
  if (packet.offset > received_ || packet.offset + packet.bytes.size() <= received_) return;

  std::string_view rest = packet.bytes.substr(received_ - packet.offset);
  received_ += rest.size();
  if (received_ - reported_ >= kWindowBytes / 8) Schedule();
  const bool joined = !inbox_.empty();
  if (joined) rest = inbox_.append(rest);
  while (true) {
    uint64_t size = 0;
    const char* end = rest.data() + rest.size();
    const char* start = wire::ReadVarint(rest.data(), end, size);
    if (start == nullptr || size > static_cast<uint64_t>(end - start)) break;
    rest = {start + size, end};
    if (Frame frame; Unpack({start, size}, frame.kind, frame.id, frame.status, frame.body)) {
      take(frame);
    }
  }
  if (joined) {
    inbox_.erase(0, inbox_.size() - rest.size());
  } else {
    inbox_ = rest;
  }
}

void Channel::Beat() {
  ++silent_beats_;
  stalled_beats_ = sent_ > acknowledged_ ? stalled_beats_ + 1 : 0;
  if (stalled_beats_ > 0 && stalled_beats_ % kResendBeats == 0) {
    sent_ = acknowledged_;
    Flush();
  }
  Acknowledge();
  if (outbox_.empty()) outbox_.shrink_to_fit();
  if (inbox_.empty()) inbox_.shrink_to_fit();
}

}  // namespace subgate::nats::js
