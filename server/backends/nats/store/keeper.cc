#include "server/backends/nats/store/keeper.h"

#include "absl/time/clock.h"
#include "server/backends/nats/store/file_system.h"
#include "wire/subject.h"

namespace subgate::nats::js {
namespace {

constexpr int kAdminThreads = 8;
// After a gap between beats of this length, another gateway may have begun to take over.
const absl::Duration kSuspectGap = kKeeperSilence * 3 / 4;
// A gateway is forgotten once no packet of an old session can still be on its way.
constexpr int kForgottenBeats = 2400;

}  // namespace

Keeper::Keeper(Context context, std::shared_ptr<Volume> volume)
    : context_(std::move(context)),
      volume_(std::move(volume)),
      pool_(kAdminThreads),
      beacon_{.term = volume_->term(), .gateway = context_.bucket.gateway()},
      beaten_at_(context_.clock.Now()) {
  listener_ = context_.switchboard.Listen(beacon_.address(), loop_,
                                          [this](const std::string& bytes) { Receive(bytes); });
  loop_->Post([this] { Beat(); });
}

absl::Status Keeper::Open() {
  BackendOptions options = context_.options.backend;
  options.store_memory_bytes -= options.store_memory_bytes / 10;
  duplicates_.emplace(options.duplicate_window, options.max_duplicate_ids, context_.environment);
  absl::StatusOr<std::unique_ptr<DurableEngine>> engine =
      DurableEngine::Open({.path = std::string("jetstream:") + kFileStream.name,
                           .file_system = NewFileSystem(volume_),
                           .remote = true},
                          options, context_.environment, context_.announce);
  SUBGATE_RETURN_IF_ERROR(engine.status());
  engine_ = *std::move(engine);
  SUBGATE_RETURN_IF_ERROR(
      engine_->ForEachFingerprintRow(std::bind_front(&Deduplicator::RestoreIds, &*duplicates_)));
  pattern_publisher_.emplace(context_.bucket, *engine_, volume_->term(), context_.clock);
  desk_.emplace(
      Desk{*engine_, *duplicates_, *pattern_publisher_, pool_, context_.environment.memory,
           [this] { return doubts_ == 0 && context_.clock.Now() < beaten_at_ + kSuspectGap; }});
  loop_->Run([this] { Signal(Beacon::Phase::kOpen); });
  return absl::OkStatus();
}

void Keeper::GiveNotice() {
  int sessions = 0;
  loop_->Run([&] {
    Signal(Beacon::Phase::kLeaving);
    ForEachSession([&](Session&) { ++sessions; });
  });
  if (sessions > 1) absl::SleepFor(kBeat / 2);
}

Keeper::~Keeper() {
  Close();
  const bool orderly = volume_->Resign().ok();
  SayGoodbye(orderly);
  loop_->Run([this] { Signal(Beacon::Phase::kGone); });
  listener_.reset();
  loop_->Stop();
}

void Keeper::Close() {
  loop_->Run([this] {
    Signal(Beacon::Phase::kLeaving);
    if (engine_ != nullptr) engine_->BeginHandover();
    ForEachSession([](Session& session) { session.Close(); });
  });
  if (pattern_publisher_) pattern_publisher_->Stop();
  pool_.Stop();
  // Their last callbacks may have left tasks that hold pins.
  loop_->Run([] {});
  pattern_publisher_.reset();
  engine_.reset();
  duplicates_.reset();
}

void Keeper::SayGoodbye(bool orderly) {
  loop_->Run([&] {
    ForEachSession([&](Session& session) {
      if (orderly) session.channel().Send({.kind = Kind::kGoodbye});
      session.channel().Flush();
      if (!orderly) session.channel().Reset();
    });
  });
  // Each gateway ends its session once it has read that.
  const absl::Time deadline = context_.clock.Now() + 2 * kBeat;
  for (bool waiting = orderly; waiting && context_.clock.Now() < deadline;) {
    absl::SleepFor(absl::Milliseconds(1));
    waiting = false;
    loop_->Run([&] { ForEachSession([&](Session&) { waiting = true; }); });
  }
}

void Keeper::ForEachSession(const std::function<void(Session&)>& visit) {
  for (const auto& [gateway, guest] : guests_) {
    if (guest.session != nullptr) visit(*guest.session);
  }
}

void Keeper::Signal(Beacon::Phase phase) {
  beacon_.phase = phase;
  context_.switchboard.Send(kBeaconSubject, Pack(beacon_));
}

void Keeper::Beat() {
  if (beacon_.phase == Beacon::Phase::kGone) return;
  const absl::Time now = context_.clock.Now();
  if (now >= std::exchange(beaten_at_, now) + kSuspectGap) Verify();
  Signal(beacon_.phase);
  for (auto next = guests_.begin(); next != guests_.end();) {
    Guest& guest = next->second;
    if (guest.session != nullptr && guest.session->channel().dead()) guest.session = nullptr;
    if (guest.session != nullptr) guest.session->Beat();
    const bool forgotten = guest.session == nullptr && ++guest.absent_beats > kForgottenBeats;
    next = forgotten ? guests_.erase(next) : std::next(next);
  }
  loop_->After(kBeat, [this] { Beat(); });
}

// Nothing is delivered until a write has shown that the store is still this keeper's.
void Keeper::Verify() {
  if (beacon_.phase != Beacon::Phase::kOpen) return;
  ++doubts_;
  pool_.Post([this] {
    volume_->Touch();
    if (volume_->health().ok()) loop_->Post([this] { --doubts_; });
  });
}

void Keeper::Receive(const std::string& bytes) {
  Packet packet;
  if (!UnpackVersioned(bytes, packet) || !wire::CheckSubject(packet.gateway).ok()) return;
  auto found = guests_.find(packet.gateway);
  if (found == guests_.end()) found = guests_.try_emplace(std::string(packet.gateway)).first;
  Guest& guest = found->second;
  const auto wiring = [&] {
    return Channel::Wiring{.gateway = found->first,
                           .session = packet.session,
                           .max_packet_bytes = context_.switchboard.max_packet_bytes(),
                           .send = std::bind_front(&Switchboard::Send, &context_.switchboard,
                                                   GatewayAddress(packet.gateway))};
  };
  if (packet.session > guest.number && beacon_.phase == Beacon::Phase::kOpen) {
    guest = {.number = packet.session,
             .session = std::make_shared<Session>(*desk_, loop_, wiring())};
  }
  if (packet.session > guest.number && !packet.reset) {
    // It has come just as this keeper leaves.
    Channel farewell(wiring());
    farewell.Send({.kind = Kind::kGoodbye});
    farewell.Flush();
  } else if (packet.session != guest.number || guest.session == nullptr) {
    if (!packet.reset) Channel(wiring()).Reset();
  } else if (packet.reset) {
    guest.session = nullptr;
  } else {
    guest.session->Receive(packet);
  }
}

}  // namespace subgate::nats::js
