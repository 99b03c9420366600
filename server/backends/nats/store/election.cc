#include "server/backends/nats/store/election.h"

#include "server/backends/nats/store/keys.h"
#include "server/util/log.h"

namespace subgate::nats::js {
namespace {

constexpr absl::Duration kElectionRound = absl::Milliseconds(100);
constexpr absl::Duration kUpkeepInterval = absl::Seconds(2);
// For JetStream to take what is left, when the gateway stops.
constexpr absl::Duration kHandoverPatience = absl::Seconds(1);

}  // namespace

Election::Election(Connection& connection, Keeper::Context context)
    : connection_(connection),
      context_(std::move(context)),
      stream_(connection, kFileStream),
      keeping_(context_.environment.metrics.AddGauge(
          "subgate_store_keeper", "1 on the gateway that keeps the cluster's durables.")),
      takeovers_(context_.environment.metrics.AddCounter(
          "subgate_store_takeovers_total", "Times that this gateway became the keeper.")),
      heard_at_(context_.clock.Now()),
      thread_([this] { Run(); }) {}

bool Election::Hear(const Beacon& beacon) {
  const Lock lock(mutex_);
  const absl::Time now = context_.clock.Now();
  // Terms start again if the stream is made anew.
  if (beacon.term < term_ && now < heard_at_ + kKeeperSilence / 2) return false;
  term_ = beacon.term;
  heard_at_ = now;
  vacancy_ = beacon.phase == Beacon::Phase::kGone;
  const bool replaced = volume_ != nullptr && volume_->term() < beacon.term;
  if (replaced) volume_->Abandon(Unavailable("another gateway has taken it over; retry"));
  if (replaced || vacancy_) bell_.Ring();
  return true;
}

void Election::GiveNotice() {
  const Lock lock(keeper_mutex_);
  if (keeper_ != nullptr) keeper_->GiveNotice();
}

absl::Status Election::failure() const {
  const Lock lock(mutex_);
  return failure_;
}

void Election::Stop() {
  bell_.Stop();
  {
    const Lock lock(mutex_);
    if (volume_ != nullptr) {
      volume_->Hurry(connection_.CheckReady().ok() ? kHandoverPatience : absl::ZeroDuration());
    }
  }
  if (thread_.joinable()) thread_.join();
}

bool Election::Silent() const {
  const Lock lock(mutex_);
  return context_.clock.Now() >= heard_at_ + kKeeperSilence;
}

void Election::Run() {
  for (bool connected = false; bell_.Wait(connected ? kElectionRound : kElectionRound / 10);) {
    connected = connection_.CheckReady().ok();
    bool vacancy = false;
    {
      const Lock lock(mutex_);
      if (!connected) heard_at_ = context_.clock.Now();
      vacancy = vacancy_;
    }
    if (!connected || (!vacancy && !Silent())) continue;
    const absl::StatusOr<std::shared_ptr<Volume>> volume = Challenge();
    const absl::Status status = volume.ok() && *volume != nullptr ? Keep(*volume) : volume.status();
    bool news = false;
    {
      const Lock lock(mutex_);
      news = std::exchange(failure_, status) != status;
    }
    if (status.ok() || wire::HasReason(status, wire::Reason::kNatsUnavailable)) continue;
    if (news) Log(LogLevel::kError, "cannot keep the durables: ", status.message());
    // Another gateway may fare better.
    bell_.Sleep(kKeeperSilence);
  }
}

// Null if the store has a keeper.
absl::StatusOr<std::shared_ptr<Volume>> Election::Challenge() {
  const absl::StatusOr<uint64_t> capacity = stream_.Ensure();
  SUBGATE_RETURN_IF_ERROR(capacity.status());
  absl::StatusOr<Volume::Head> head = Volume::Inspect(stream_);
  SUBGATE_RETURN_IF_ERROR(head.status());
  // This gateway may have been the one that was cut off. It no longer is, so it listens again.
  if (!head->vacant && !(Silent() && bell_.Sleep(2 * kBeat) && Silent())) return nullptr;
  const bool empty = head->sequence == 0;
  // The bucket may remember a store that was here. It is absent itself in a new cluster.
  if (empty) context_.bucket.Sync().IgnoreError();
  absl::StatusOr<std::shared_ptr<Volume>> volume =
      Volume::Dequeue(stream_, context_.clock, *std::move(head), *capacity,
                      context_.options.backend.store_memory_bytes / 10);
  bool had_keeper = context_.bucket.Find(kTermKey).has_value();
  {
    const Lock lock(mutex_);
    // If it has lost, the winner's first beacon is on its way.
    if (absl::IsUnavailable(volume.status()) || volume.ok()) heard_at_ = context_.clock.Now();
    if (volume.ok()) volume_ = *volume;
    had_keeper = had_keeper || term_ > 0;
  }
  if (volume.ok() && empty && had_keeper) {
    Log(LogLevel::kError, "the stream ", kFileStream.name,
        " has been lost, and all durables with it; restore it from a backup, or create them again");
    context_.options.store_lost();
  }
  return volume;
}

// Returns once the term is over, with an error if the store cannot be used.
absl::Status Election::Keep(const std::shared_ptr<Volume>& volume) {
  absl::Status status;
  {
    const absl::Time start = context_.clock.Now();
    Keeper keeper(context_, volume);
    status = keeper.Open();
    const bool opened = status.ok();
    if (opened) {
      Log(LogLevel::kInfo, "this gateway now keeps the durables; opening them took ",
          absl::ToInt64Milliseconds(context_.clock.Now() - start), " ms");
      takeovers_.Add();
      keeping_.Add();
      const Lock keeper_lock(keeper_mutex_);
      keeper_ = &keeper;
      const Lock lock(mutex_);
      failure_ = absl::OkStatus();
    }
    absl::Time upkeep_at = start + kUpkeepInterval;
    while (status.ok() && volume->health().ok() && bell_.Wait(kElectionRound)) {
      if (context_.clock.Now() < upkeep_at) continue;
      upkeep_at = context_.clock.Now() + kUpkeepInterval;
      volume->CollectGarbage();
      const absl::StatusOr<uint64_t> capacity = stream_.Ensure();
      if (capacity.ok()) volume->set_capacity(*capacity);
      // Someone has changed the stream so that it could lose what is confirmed.
      if (absl::IsFailedPrecondition(capacity.status())) status = capacity.status();
    }
    if (opened) {
      keeping_.Add(-1);
      const Lock lock(keeper_mutex_);
      keeper_ = nullptr;
    }
    if (const absl::Status health = volume->health(); !health.ok()) {
      Log(LogLevel::kWarning, "this gateway has lost the durables' store: ", health.message());
      status = absl::OkStatus();
    } else if (status.ok()) {
      Log(LogLevel::kInfo, "handing the durables over");
    }
    if (bell_.stopped()) volume->Hurry(kHandoverPatience);
  }
  const Lock lock(mutex_);
  volume_ = nullptr;
  return status;
}

}  // namespace subgate::nats::js
