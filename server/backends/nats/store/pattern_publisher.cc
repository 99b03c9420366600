#include "server/backends/nats/store/pattern_publisher.h"

#include <algorithm>

#include "server/backends/nats/store/format.h"
#include "server/backends/nats/store/keys.h"
#include "server/util/log.h"
#include "server/util/status_macros.h"

namespace subgate::nats::js {
namespace {

constexpr absl::Duration kTidyInterval = absl::Seconds(1);
constexpr size_t kWritesAtOnce = 256;

// Returns the last revision, or the first failure.
absl::StatusOr<uint64_t> WriteAll(Bucket& bucket, const std::vector<Bucket::Change>& changes) {
  using Result = absl::StatusOr<uint64_t>;
  uint64_t last = 0;
  for (size_t begin = 0; begin < changes.size(); begin += kWritesAtOnce) {
    std::vector<std::future<Result>> results;
    for (size_t i = begin; i < std::min(changes.size(), begin + kWritesAtOnce); ++i) {
      const auto result = std::make_shared<std::promise<Result>>();
      results.push_back(result->get_future());
      bucket.Write(changes[i], [result](Result value) { result->set_value(std::move(value)); });
    }
    for (std::future<Result>& result : results) {
      const Result revision = result.get();
      SUBGATE_RETURN_IF_ERROR(revision.status());
      last = std::max(last, *revision);
    }
  }
  return last;
}

}  // namespace

PatternPublisher::PatternPublisher(Bucket& bucket, DurableEngine& engine, uint64_t term,
                                   Clock& clock)
    : bucket_(bucket),
      engine_(engine),
      term_(term),
      clock_(clock),
      observation_(bucket.Observe(kTermKey,
                                  [this](const Bucket::Event& event) {
                                    // Somebody has deleted the bucket.
                                    if (!event.key.empty() && event.value == nullptr)
                                      reloaded_ = true;
                                  })),
      thread_([this] { Run(); }) {}

void PatternPublisher::Stop() {
  bell_.Stop();
  if (thread_.joinable()) thread_.join();
  std::vector<Request> dropped;
  const Lock lock(mutex_);
  dropped.swap(requests_);
}

PatternPublisher::Pin PatternPublisher::Hold(Patterns patterns) {
  const Lock lock(mutex_);
  for (const std::string& pattern : patterns) {
    ++pins_[pattern];
    touched_.insert(pattern);
  }
  return {new Patterns(std::move(patterns)), [this](const Patterns* held) {
            const std::unique_ptr<const Patterns> owned(held);
            const Lock lock(mutex_);
            for (const std::string& pattern : *held) {
              if (--pins_[pattern] == 0) pins_.erase(pattern);
            }
            review_ = true;
          }};
}

void PatternPublisher::Announce(Pin pin, Done done) {
  {
    const Lock lock(mutex_);
    if (bell_.stopped()) return;
    bool known = inaugurated_;
    for (const std::string& pattern : *pin) known = known && known_.contains(pattern);
    if (!known) {
      requests_.push_back({std::move(pin), std::move(done)});
      return bell_.Ring();
    }
  }
  done(absl::OkStatus());
}

void PatternPublisher::Review() {
  review_ = true;
  bell_.Ring();
}

void PatternPublisher::Run() {
  absl::Time tidy_at = clock_.Now();
  bool inaugurated = false;
  do {
    if (reloaded_.exchange(false)) {
      const Lock lock(mutex_);
      known_.clear();
      inaugurated = inaugurated_ = false;
    }
    absl::Status status;
    if (!inaugurated) {
      status =
          bucket_.Persist([this] { return bell_.stopped() ? absl::OkStatus() : Inaugurate(); });
      inaugurated = status.ok();
    }
    std::vector<Request> requests;
    {
      const Lock lock(mutex_);
      inaugurated_ = inaugurated && !bell_.stopped();
      requests.swap(requests_);
    }
    if (status.ok() && !requests.empty()) status = Serve(requests);
    if (bell_.stopped()) return;
    for (const Request& request : std::exchange(requests, {})) request.done(status);
    if (!inaugurated || clock_.Now() < tidy_at || !review_.exchange(false)) continue;
    const absl::Time start = clock_.Now();
    if (!Tidy().ok()) review_ = true;
    // It reads all durables, so with many of them it runs less often.
    tidy_at = clock_.Now() +
              std::clamp(20 * (clock_.Now() - start), kTidyInterval / 10, 30 * kTidyInterval);
  } while (bell_.Wait(review_ ? kTidyInterval / 10 : kTidyInterval));
}

// Commits all changes so far, which fails if another gateway has taken the store over.
absl::Status PatternPublisher::Fence() { return engine_.metadata_store().Put("term", Pack(term_)); }

// A keeper that was replaced without noticing would say that no durable matches a publish which a
// new durable does match. So gateways learn of this term before it creates one.
absl::Status PatternPublisher::Inaugurate() {
  SUBGATE_RETURN_IF_ERROR(bucket_.Sync());
  const std::optional<Bucket::Entry> last = bucket_.Find(kTermKey);
  SUBGATE_RETURN_IF_ERROR(Fence());
  // First, since a bucket that has a term is taken to have all patterns.
  SUBGATE_RETURN_IF_ERROR(Tidy());
  const absl::StatusOr<uint64_t> revision =
      bucket_.Write({.key = kTermKey, .value = Pack(term_), .replaces = last ? last->revision : 0});
  SUBGATE_RETURN_IF_ERROR(revision.status());
  return AwaitMembers(*revision);
}

absl::Status PatternPublisher::Serve(const std::vector<Request>& requests) {
  std::set<std::string> fresh;
  {
    const Lock lock(mutex_);
    for (const Request& request : requests) {
      for (const std::string& pattern : *request.pin) {
        if (!known_.contains(pattern)) fresh.insert(pattern);
      }
    }
  }
  return bucket_.Persist([&] { return bell_.stopped() ? absl::OkStatus() : Spread(fresh); });
}

absl::Status PatternPublisher::Spread(const std::set<std::string>& patterns) {
  if (patterns.empty()) return absl::OkStatus();
  std::vector<Bucket::Change> changes;
  changes.reserve(patterns.size());
  for (const std::string& pattern : patterns) changes.push_back({kPatternKey + pattern, ""});
  const absl::StatusOr<uint64_t> revision = WriteAll(bucket_, changes);
  SUBGATE_RETURN_IF_ERROR(revision.status());
  SUBGATE_RETURN_IF_ERROR(AwaitMembers(*revision));
  const Lock lock(mutex_);
  known_.insert(patterns.begin(), patterns.end());
  return absl::OkStatus();
}

absl::Status PatternPublisher::AwaitMembers(uint64_t revision) {
  // A lease that is renewed after `revision` comes with knowledge of it.
  const absl::Time all_over = clock_.Now() + kMemberLease;
  SUBGATE_RETURN_IF_ERROR(bucket_.CatchUp(revision));
  for (int round = 0;; ++round) {
    const absl::Time now = clock_.Now();
    const auto behind = [&](const std::pair<std::string, Bucket::Entry>& member) {
      uint64_t known = 0;
      Unpack(member.second.value, known);
      return known < revision && now < member.second.seen + kMemberLease;
    };
    if (now >= all_over || std::ranges::none_of(bucket_.List(kMemberKey), behind)) {
      return absl::OkStatus();
    }
    if (!bell_.Sleep(absl::Microseconds(std::min(300 + 100 * round * round, 50'000)))) {
      return Unavailable("the gateway is stopping");
    }
    bucket_.Poll().IgnoreError();
  }
}

absl::Status PatternPublisher::Tidy() {
  {
    const Lock lock(mutex_);
    touched_.clear();
    for (const auto& [pattern, count] : pins_) touched_.insert(pattern);
  }
  // The revisions are from before the fence, so if a later keeper writes one, it stays.
  const std::vector<std::pair<std::string, Bucket::Entry>> listed = bucket_.List(kPatternKey);
  const absl::StatusOr<std::vector<DurableInfo>> durables = engine_.durables().List("", SIZE_MAX);
  SUBGATE_RETURN_IF_ERROR(durables.status());
  std::set<std::string> missing;
  for (const DurableInfo& durable : *durables) {
    missing.insert(durable.config.patterns.begin(), durable.config.patterns.end());
  }
  std::vector<Bucket::Change> unused;
  {
    const Lock lock(mutex_);
    for (const auto& [key, entry] : listed) {
      const std::string pattern = key.substr(kPatternKey.size());
      if (missing.erase(pattern) > 0) {
        known_.insert(pattern);
      } else if (!touched_.contains(pattern)) {
        known_.erase(pattern);
        unused.push_back({.key = key, .replaces = entry.revision});
      }
    }
  }
  // None, unless the bucket has lost them.
  SUBGATE_RETURN_IF_ERROR(Spread(missing));
  if (unused.empty()) return absl::OkStatus();
  SUBGATE_RETURN_IF_ERROR(Fence());
  const absl::StatusOr<uint64_t> revision = WriteAll(bucket_, unused);
  return revision.ok() ? bucket_.CatchUp(*revision) : revision.status();
}

}  // namespace subgate::nats::js
