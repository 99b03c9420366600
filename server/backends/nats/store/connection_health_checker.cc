#include "server/backends/nats/store/connection_health_checker.h"

#include <atomic>

namespace subgate::nats::js {
namespace {

constexpr absl::Duration kHealthCheckInterval = absl::Milliseconds(250);
constexpr absl::Duration kProbeInterval = absl::Seconds(1);
// A connection is moved once it has failed for this long, and has had kGrace since another passed.
constexpr absl::Duration kLostAfter = absl::Seconds(3);
constexpr absl::Duration kGrace = absl::Milliseconds(750);

}  // namespace

struct ConnectionHealthChecker::Track {
  Track(Connection& connection, absl::Time now) : connection(connection), settled(now) {}
  absl::Time passed() const { return absl::FromUnixNanos(passed_nanos); }

  Connection& connection;
  std::atomic<int64_t> passed_nanos = 0;  // When the last probe that passed was sent.
  absl::Time probed = absl::InfinitePast();
  absl::Time settled;  // When it came to its server.
  // Since when another connection has passed while this one failed.
  absl::Time outdone = absl::InfiniteFuture();
};

ConnectionHealthChecker::ConnectionHealthChecker(Stream& stream, ConnectionOptions options,
                                                 Clock& clock)
    : stream_(stream), options_(std::move(options)), clock_(clock), thread_([this] { Run(); }) {}

void ConnectionHealthChecker::Stop() {
  bell_.Stop();
  if (thread_.joinable()) thread_.join();
  scout_.reset();
}

ScopedHandle ConnectionHealthChecker::MonitorConnection(Connection& connection) {
  const Lock lock(mutex_);
  const auto position =
      tracks_.insert(tracks_.end(), std::make_shared<Track>(connection, clock_.Now()));
  return ScopedHandle([this, position] {
    const Lock lock(mutex_);
    tracks_.erase(position);
  });
}

void ConnectionHealthChecker::Probe(const std::shared_ptr<Track>& track, absl::Time now) {
  if (!track->connection.CheckReady().ok()) {
    track->settled = now;
    return;
  }
  if (now < track->probed + kProbeInterval && track->passed() >= track->probed) return;
  track->probed = now;
  stream_.Write(
      {.subject = "probe", .data = ""}, kLostAfter,
      [track, sent = absl::ToUnixNanos(now)](const absl::StatusOr<uint64_t>& written) {
        if (written.ok() && sent > track->passed_nanos) track->passed_nanos = sent;
      },
      &track->connection);
}

void ConnectionHealthChecker::Run() {
  while (bell_.Sleep(kHealthCheckInterval)) {
    const absl::Time now = clock_.Now();
    bool lost = false;
    {
      const Lock lock(mutex_);
      absl::Time passed = scout_ != nullptr ? scout_track_->passed() : absl::UnixEpoch();
      for (const auto& track : tracks_) passed = std::max(passed, track->passed());
      for (const auto& track : tracks_) {
        Probe(track, now);
        const absl::Time good = std::max(track->passed(), track->settled);
        lost = lost || now > good + 2 * kProbeInterval;
        const bool outdone = passed > good + 1.5 * kProbeInterval;
        track->outdone = outdone ? std::min(track->outdone, now) : absl::InfiniteFuture();
        if (now < good + kLostAfter || now < track->outdone + kGrace) continue;
        track->connection.SwitchServer();
        track->settled = now;
      }
    }
    Scout(lost, now);
  }
}

void ConnectionHealthChecker::Scout(bool needed, absl::Time now) {
  if (!needed) return scout_.reset();
  if (scout_ == nullptr) {
    auto opened =
        Connection::Open(options_, {.name = "subgate-scout", .switches_often = true}, clock_);
    if (!opened.ok()) return;
    scout_ = *std::move(opened);
    scout_track_ = std::make_shared<Track>(*scout_, now);
  }
  Probe(scout_track_, now);
  if (now < std::max(scout_track_->passed(), scout_track_->settled) + 1.25 * kProbeInterval) return;
  scout_->SwitchServer();
  scout_track_->settled = now;
}

}  // namespace subgate::nats::js
