#include "server/backends/nats/store/pattern_cache.h"

#include "server/backends/nats/store/format.h"
#include "server/backends/nats/store/keys.h"
#include "server/util/log.h"
#include "server/util/status_macros.h"

namespace subgate::nats::js {
namespace {

constexpr absl::Duration kRenewInterval = absl::Seconds(1);
constexpr absl::Duration kRenewRetry = absl::Milliseconds(100);
const absl::Duration kMemberLifetime = kMemberLease + absl::Seconds(2);

}  // namespace

PatternCache::PatternCache(Connection& connection, Clock& clock, const std::string& gateway)
    : clock_(clock),
      bucket_(connection, clock, gateway,
              [this](uint64_t revision) {
                if (revision > hinted_) hinted_ = revision;
                bell_.Ring();
              }),
      failure_(Unavailable("it has not reached JetStream yet")) {}

void PatternCache::Start(Listener listener) {
  listener_ = std::move(listener);
  observations_ = {
      bucket_.Observe(kPatternKey, [this](const Bucket::Event& event) { OnPattern(event); }),
      bucket_.Observe(kTermKey, [this](const Bucket::Event& event) {
        uint64_t term = 0;
        if (event.value != nullptr) Unpack(*event.value, term);
        if (!event.key.empty()) term_ = term;
        awaited_ = true;
        bell_.Ring();
      })};
  thread_ = std::thread([this] { Run(); });
}

void PatternCache::Stop() {
  bell_.Stop();
  bucket_.Hurry();
  thread_.join();
  observations_.clear();
  if (trusted_until_.exchange(0) == 0) return;
  bucket_.Write({.key = kMemberKey + bucket_.gateway(), .quiet = true}).IgnoreError();
}

void PatternCache::OnPattern(const Bucket::Event& event) {
  if (event.key.empty()) return;
  const std::string_view pattern = event.key.substr(kPatternKey.size());
  if (!wire::CheckPattern(pattern).ok()) return;
  {
    const std::unique_lock lock(patterns_mutex_);
    if (event.value != nullptr) {
      patterns_[pattern] = true;
    } else {
      patterns_.Erase(pattern);
    }
    has_patterns_ = !patterns_.empty();
  }
  listener_.changed(pattern, event.value != nullptr);
  if (event.value == nullptr) return;
  awaited_ = true;
  bell_.Ring();
}

void PatternCache::Run() {
  absl::Time renew_at = clock_.Now();
  bool lapsed = false;
  do {
    if (const uint64_t hint = hinted_.exchange(0)) bucket_.CatchUp(hint).IgnoreError();
    if (!awaited_ && clock_.Now() < renew_at) continue;
    const absl::Status status = Renew();
    renew_at = clock_.Now() + (status.ok() ? kRenewInterval : kRenewRetry);
    if (!status.ok()) {
      const Lock lock(mutex_);
      failure_ = status;
    }
    const absl::Status trust = Check();
    if (trusted_until_ == 0 || std::exchange(lapsed, !trust.ok()) == !trust.ok()) continue;
    Log(lapsed ? LogLevel::kWarning : LogLevel::kInfo,
        lapsed ? trust.message() : "the gateway knows the current durables again");
  } while (bell_.Wait(renew_at - clock_.Now()));
}

absl::Status PatternCache::Renew() {
  const bool awaited = awaited_.exchange(false);
  if (!Check().ok() || clock_.Now() >= next_check_) {
    SUBGATE_RETURN_IF_ERROR(bucket_.stream().Ensure().status());
    next_check_ = clock_.Now() + absl::Minutes(1);
  }
  const uint64_t known = bucket_.cursor();
  if (awaited) listener_.settle();
  const absl::Time start = clock_.Now();
  const absl::StatusOr<uint64_t> revision = bucket_.Write({.key = kMemberKey + bucket_.gateway(),
                                                           .value = Pack(known),
                                                           .lifetime = kMemberLifetime,
                                                           .quiet = true});
  SUBGATE_RETURN_IF_ERROR(revision.status());
  // A revision that goes back belongs to a stream that was made anew.
  if (*revision <= known) trusted_until_ = 1;
  SUBGATE_RETURN_IF_ERROR(Check().ok() ? bucket_.CatchUp(*revision) : bucket_.Reload(*revision));
  trusted_until_ = absl::ToUnixNanos(start + kMemberLease);
  return absl::OkStatus();
}

absl::Status PatternCache::Lapsed() const {
  const Lock lock(mutex_);
  return Unavailable(
      absl::StrCat("the gateway cannot know the current durables, so it takes no publish: ",
                   failure_.message()));
}

absl::Status PatternCache::Obstacle() const {
  const Lock lock(mutex_);
  return absl::IsFailedPrecondition(failure_) && !(trusted_until_ > 0) ? failure_
                                                                       : absl::OkStatus();
}

bool PatternCache::MatchesLocked(std::string_view subject) const {
  bool found = false;
  patterns_.Match(subject, [&](bool) { found = true; });
  return found;
}

bool PatternCache::Matches(std::string_view subject) const {
  if (!has_patterns_) return false;
  const std::shared_lock lock(patterns_mutex_);
  return MatchesLocked(subject);
}

bool PatternCache::MatchesAny(const Batch& batch) const {
  if (!has_patterns_) return false;
  const std::shared_lock lock(patterns_mutex_);
  for (size_t i = 0; i < batch.size(); i = batch.FindRunEnd(i)) {
    if (MatchesLocked(batch.subject(i))) return true;
  }
  return false;
}

}  // namespace subgate::nats::js
