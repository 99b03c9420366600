#include "server/backends/nats/store/store.h"

#include "absl/time/clock.h"
#include "server/backends/nats/store/capture.h"
#include "server/backends/nats/store/connection_health_checker.h"
#include "server/backends/nats/store/consumers.h"
#include "server/backends/nats/store/election.h"
#include "server/backends/nats/store/remote_durables.h"
#include "server/backends/nats/store/shared_state.h"
#include "server/util/log.h"

namespace subgate::nats {
namespace js {
namespace {

// How long a gateway that drains goes on waiting for a JetStream that takes no writes.
constexpr absl::Duration kDrainPatience = absl::Seconds(5);

bool AllHaveIds(const Batch& batch) {
  for (size_t i = 0; i < batch.size(); ++i) {
    if (!batch.entry(i).has_id) return false;
  }
  return true;
}

class JetStreamStore final : public Store {
 public:
  JetStreamStore(const Options& options, const Environment& environment,
                 std::unique_ptr<Clock> clock, std::unique_ptr<Connection> connection)
      : options_(options),
        environment_(environment),
        clock_(std::move(clock)),
        connection_(std::move(connection)) {}

  absl::Status Start(Announce announce) {
    SUBGATE_RETURN_IF_ERROR(capture_.Open(options_.connection, *clock_));
    guides_.push_back(MonitorConnection(*connection_));
    guides_.push_back(MonitorConnection(capture_.connection()));
    uplink_.Start({.on_session = std::bind_front(&Consumers::OnSession, &consumers_),
                   .on_frame = std::bind_front(&Consumers::OnFrame, &consumers_),
                   .on_beat = std::bind_front(&Consumers::OnBeat, &consumers_),
                   .on_served = [this](bool served) { capture_.SetActive(!served); }});
    election_.emplace(*connection_, Keeper::Context{options_, environment_, *clock_, switchboard_,
                                                    pattern_cache_.bucket(), std::move(announce)});
    beacons_ = connection_->Subscribe(kBeaconSubject, "", [this](InboundMessage message) {
      Beacon beacon;
      if (Unpack(message.data(), beacon) && election_->Hear(beacon)) uplink_.Hear(beacon);
    });
    pattern_cache_.Start({.changed = std::bind_front(&Capture::SetPattern, &capture_),
                          .settle = std::bind_front(&Capture::Settle, &capture_)});
    return absl::OkStatus();
  }

  ~JetStreamStore() override {
    finishing_.Stop();
    if (drain_watch_.joinable()) drain_watch_.join();
    guides_.clear();
    health_checker_.Stop();
    if (election_) Finish();
    uplink_.loop().Stop();
    connection_->Close();
  }

  absl::Status CheckReady() const override {
    const absl::Status connected = connection_->CheckReady();
    return connected.ok() ? pattern_cache_.Check() : connected;
  }

  absl::Status AwaitReady(absl::Duration timeout) override {
    const absl::Time deadline = clock_->Now() + timeout;
    for (;; absl::SleepFor(absl::Milliseconds(2))) {
      SUBGATE_RETURN_IF_ERROR(pattern_cache_.Obstacle());
      absl::Status status = CheckReady();
      if (status.ok() && !uplink_.connected()) {
        status = election_->failure();
        if (absl::IsFailedPrecondition(status)) return status;
        status.Update(NoKeeper());
      }
      if (status.ok() || clock_->Now() >= deadline) return status;
    }
  }

  absl::StatusOr<bool> IsRequiredFor(const Batch& batch, const PublishOptions& options) override {
    SUBGATE_RETURN_IF_ERROR(pattern_cache_.Check());
    if (options.require == Requirement::kStorage || options.wait_for) return true;
    // The bucket is new, or someone has emptied it. Only the keeper knows the durables then.
    if (pattern_cache_.term() == 0) return true;
    for (size_t i = 0; i < batch.size(); ++i) {
      if (batch.entry(i).has_id && !batch.entry(i).is_reply) return true;
    }
    return pattern_cache_.MatchesAny(batch);
  }

  bool MayKeep(std::string_view subject) override { return pattern_cache_.Matches(subject); }

  Flow Publish(Publication publication) override {
    absl::Status ready = CheckReady();
    if (ready.ok() && !uplink_.connected()) {
      // Waiting for a keeper would not help.
      if (const absl::Status failure = election_->failure(); absl::IsFailedPrecondition(failure)) {
        ready = wire::Error(wire::Reason::kStorageFailed, std::string(failure.message()));
      }
    }
    // Ids make it safe to pass a batch to the next keeper, ahead of those that wait behind it.
    const bool repeatable =
        options_.backend.duplicate_window > absl::ZeroDuration() && AllHaveIds(publication.batch);
    if (ready.ok()) return forwarder_.Publish(std::move(publication), repeatable);
    publication.on_stored(ready);
    return Flow::kContinue;
  }

  absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(SubscribeOptions options,
                                                          Waker waker) override {
    SUBGATE_RETURN_IF_ERROR(connection_->CheckReady());
    return consumers_.Subscribe(std::move(options), std::move(waker));
  }

  ScopedHandle MonitorConnection(Connection& connection) override {
    return health_checker_.MonitorConnection(connection);
  }

  void BeginDrain() override {
    consumers_.BeginDrain();
    std::call_once(draining_, [this] { drain_watch_ = std::thread([this] { WatchDrain(); }); });
  }
  void StopWaiting() override { uplink_.StopWaiting(); }
  Durables& durables() override { return *durables_; }
  MetadataStore& metadata_store() override { return shared_state_; }

 private:
  // Each call would wait out an election by itself, and the frontends may have many queued.
  void WatchDrain() {
    for (absl::Time passed = clock_->Now(); finishing_.Sleep(kBeat);) {
      const absl::Status written = pattern_cache_.bucket()
                                       .stream()
                                       .Write({.subject = "probe", .data = ""}, 2 * kBeat)
                                       .status();
      if (!absl::IsUnavailable(written)) passed = clock_->Now();
      if (clock_->Now() < passed + kDrainPatience) continue;
      Log(LogLevel::kWarning, "the drain goes on without JetStream: ", written.message());
      connection_->Close();
      uplink_.Stop();
      gave_up_ = true;
      return;
    }
  }

  void Finish() {
    const bool ready = CheckReady().ok();
    election_->GiveNotice();
    capture_.Close();
    // For captured messages and for acks that nobody waits for.
    const absl::Time deadline = clock_->Now() + absl::Seconds(1);
    while (ready && uplink_.waiting_bytes() > 0 && clock_->Now() < deadline) {
      absl::SleepFor(absl::Milliseconds(1));
    }
    uplink_.StopWaiting();
    // Twice, as a consumer's end posts a task of its own.
    for (int i = 0; i < 2 && !gave_up_; ++i) uplink_.loop().Run([] {});
    uplink_.Stop();
    pattern_cache_.Stop();
    if (ready) shared_state_.GiveUpLeases();
    election_->Stop();
    beacons_.Reset();
    Await<absl::Status>([&](const auto& done) { connection_->Flush(done); }).IgnoreError();
  }

  const Options options_;
  const Environment environment_;
  // For the network. The environment's clock, which tests simulate, is for the durables.
  const std::unique_ptr<Clock> clock_;
  const std::unique_ptr<Connection> connection_;
  Switchboard switchboard_{*connection_};
  PatternCache pattern_cache_{*connection_, *clock_, GenerateUniqueToken()};
  SharedState shared_state_{pattern_cache_.bucket(), *clock_};
  ConnectionHealthChecker health_checker_{pattern_cache_.bucket().stream(), options_.connection,
                                          *clock_};
  Uplink uplink_{switchboard_, pattern_cache_, *clock_};
  Forwarder forwarder_{uplink_};
  const std::unique_ptr<Durables> durables_ =
      NewRemoteDurables(uplink_, *connection_, environment_.limits);
  Consumers consumers_{uplink_, *durables_, environment_.memory};
  Capture capture_{forwarder_, environment_};
  std::optional<Election> election_;
  ScopedHandle beacons_;
  std::vector<ScopedHandle> guides_;
  Bell finishing_;
  std::once_flag draining_;
  std::thread drain_watch_;
  bool gave_up_ = false;
};

}  // namespace
}  // namespace js

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const Options& options,
                                                   const Environment& environment,
                                                   Announce announce) {
  std::unique_ptr<Clock> clock = NewSystemClock();
  // Not ordered: all ordered handlers share one thread, on which live messages may queue.
  auto connection = Connection::Open(options.connection, {.name = "subgate-store"}, *clock);
  SUBGATE_RETURN_IF_ERROR(connection.status());
  auto store = std::make_unique<js::JetStreamStore>(options, environment, std::move(clock),
                                                    *std::move(connection));
  SUBGATE_RETURN_IF_ERROR(store->Start(std::move(announce)));
  return store;
}

}  // namespace subgate::nats
