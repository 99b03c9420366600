#include "server/backends/nats/store/uplink.h"

namespace subgate::nats::js {
namespace {

constexpr size_t kCallCost = 256;
constexpr int kUnservedBeats = 3;

absl::Status GatewayStopping() {
  return wire::Error(wire::Reason::kDraining, "the gateway is stopping; retry on another");
}

}  // namespace

absl::Status NoKeeper() {
  return Unavailable(
      "the durables' store in JetStream has not answered in time; retry, and check the NATS "
      "cluster if that goes on");
}

Uplink::Uplink(Switchboard& switchboard, PatternCache& pattern_cache, Clock& clock)
    : switchboard_(switchboard), pattern_cache_(pattern_cache), clock_(clock) {}

void Uplink::Start(Party party) {
  party_ = std::move(party);
  listener_ = switchboard_.Listen(GatewayAddress(pattern_cache_.bucket().gateway()), loop_,
                                  [this](const std::string& bytes) { Receive(bytes); });
  loop_->Post([this] { Beat(); });
}

void Uplink::Stop() {
  loop_->Stop();
  listener_.reset();
  if (channel_) {
    channel_->Flush();
    channel_->Reset();
  }
  channel_.reset();
  FailIf([](const Pending&) { return true; }, GatewayStopping());
}

void Uplink::Hear(const Beacon& beacon) {
  loop_->Post([this, beacon] { Follow(beacon); });
}

void Uplink::StopWaiting() {
  loop_->Post([this] {
    stopped_waiting_ = true;
    Tell({.kind = Kind::kStopWaiting});
  });
}

void Uplink::Submit(Call call) {
  const size_t cost = kCallCost + call.body.size();
  const auto shared = std::make_shared<Call>(std::move(call));
  waiting_bytes_ += cost;
  const bool taken = loop_->Post([this, shared, cost] {
    // That keeper has been replaced, whether or not it knows.
    if (channel_ && keeper_.term < pattern_cache_.term()) Disconnect(/*orderly=*/false);
    Pending& pending =
        calls_[++last_call_] = {std::move(*shared), cost, clock_.Now() + kKeeperPatience};
    if (channel_) Transmit(last_call_, pending);
  });
  if (taken) return;
  waiting_bytes_ -= cost;
  shared->on_reply(GatewayStopping(), {});
}

void Uplink::Transmit(uint64_t id, Pending& pending) {
  pending.sent = true;
  channel_->Send({.kind = pending.call.kind, .id = id, .body = pending.call.body});
}

void Uplink::Tell(const Frame& frame) {
  if (channel_) channel_->Send(frame);
}

void Uplink::Follow(const Beacon& beacon) {
  if (channel_ && beacon.address() != keeper_.address()) Disconnect(/*orderly=*/false);
  keeper_ = beacon;
  if (!channel_ && beacon.phase == Beacon::Phase::kOpen && beacon.term >= pattern_cache_.term())
    Connect();
  ReportService();
}

void Uplink::Connect() {
  channel_.emplace(
      Channel::Wiring{.gateway = pattern_cache_.bucket().gateway(),
                      .session = ++sessions_,
                      .max_packet_bytes = switchboard_.max_packet_bytes(),
                      .send = std::bind_front(&Switchboard::Send, &switchboard_, keeper_.address()),
                      .schedule = [this] {
                        loop_->Post([this] {
                          if (channel_) channel_->Flush();
                        });
                      }});
  connected_ = true;
  if (stopped_waiting_) Tell({.kind = Kind::kStopWaiting});
  // Acks go before the consumers are back, or these would get the same messages again.
  for (auto& [id, pending] : calls_) Transmit(id, pending);
  party_.on_session(true);
}

void Uplink::Disconnect(bool orderly) {
  channel_->Reset();
  channel_.reset();
  connected_ = false;
  FailIf([](const Pending& pending) { return pending.answered; },
         Unavailable("the messages are stored, but the gateway that kept the durables was lost "
                     "during wait_for; do not publish them again without ids"));
  FailIf(
      [&](const Pending& pending) { return pending.sent && !orderly && !pending.call.repeatable; },
      Unavailable("the gateway that kept the durables was lost, and the call may or may not "
                  "have taken effect; retry"));
  for (auto& [id, pending] : calls_) pending.sent = false;
  party_.on_session(false);
  ReportService();
}

void Uplink::Receive(const std::string& bytes) {
  Packet packet;
  if (!channel_ || !UnpackVersioned(bytes, packet) || packet.session != channel_->session()) return;
  if (packet.reset) return Disconnect(/*orderly=*/false);
  bool goodbye = false;
  channel_->Receive(packet, [&](const Frame& frame) {
    if (frame.kind == Kind::kReply) return Answer(frame.id, frame.status, frame.body);
    goodbye = frame.kind == Kind::kGoodbye;
    if (!goodbye) party_.on_frame(frame);
  });
  if (goodbye) Disconnect(/*orderly=*/true);
}

void Uplink::Answer(uint64_t id, const absl::Status& status, std::string_view body) {
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;
  Pending& pending = found->second;
  waiting_bytes_ -= std::exchange(pending.cost, 0);
  pending.answered = true;
  pending.call.body = std::string();
  if (!pending.call.on_reply(status, body) || !status.ok()) calls_.erase(found);
}

void Uplink::FailIf(const std::function<bool(const Pending&)>& doomed, const absl::Status& status) {
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto& [id, pending] = *next++;
    if (doomed(pending)) Answer(id, status, {});
  }
}

void Uplink::Beat() {
  ++beats_;
  if (channel_ && channel_->dead()) Disconnect(/*orderly=*/false);
  if (channel_) channel_->Beat();
  const absl::Time now = clock_.Now();
  FailIf(
      [&](const Pending& pending) {
        return now >= pending.deadline && !pending.answered && !(pending.sent && pending.call.slow);
      },
      NoKeeper());
  party_.on_beat();
  ReportService();
  loop_->After(kBeat, [this] { Beat(); });
}

void Uplink::ReportService() {
  // A gateway that has just started has had no time to hear of the keeper.
  if (sessions_ == 0 && beats_ <= kUnservedBeats) return;
  const bool served = channel_ && channel_->silent_beats() < kUnservedBeats &&
                      keeper_.phase == Beacon::Phase::kOpen &&
                      keeper_.gateway != pattern_cache_.bucket().gateway();
  if (std::exchange(served_, served) != served) party_.on_served(served);
}

}  // namespace subgate::nats::js
