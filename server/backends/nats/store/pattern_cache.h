// What this gateway knows of the durables: their patterns, and for how long it may trust them.
//
// It writes its member key each second, and reads the bucket up to that write. A new pattern is
// thus either before that write, and known, or after it, and then the keeper sees the member and
// waits until it has read the pattern or its lease is over (see herald.h).
#pragma once

#include <atomic>
#include <shared_mutex>
#include <thread>

#include "server/backends/nats/store/bucket.h"
#include "server/broker/batch.h"
#include "server/router/subject_trie.h"

namespace subgate::nats::js {

// Thread-safe.
class PatternCache {
 public:
  struct Listener {
    // A pattern came or went. It must not block.
    std::function<void(std::string_view pattern, bool wanted)> changed;
    // Waits until the changes so far are in force.
    std::function<void()> settle;
  };

  PatternCache(Connection& connection, Clock& clock, const std::string& gateway);

  Bucket& bucket() { return bucket_; }
  void Start(Listener listener);
  // Tells the keeper not to wait for this gateway, which must confirm no more publishes.
  void Stop();

  // OK while it may trust what it knows. Ask this first.
  absl::Status Check() const {
    return absl::ToUnixNanos(clock_.Now()) < trusted_until_ ? absl::OkStatus() : Lapsed();
  }
  // What keeps it from ever being ready, if anything.
  absl::Status Obstacle() const;
  bool Matches(std::string_view subject) const;
  bool MatchesAny(const Batch& batch) const;
  // Keepers of earlier terms may not know of all durables.
  uint64_t term() const { return term_; }

 private:
  void Run();
  absl::Status Renew();
  void OnPattern(const Bucket::Event& event);
  absl::Status Lapsed() const;
  bool MatchesLocked(std::string_view subject) const;

  Clock& clock_;
  Bell bell_;
  std::atomic<uint64_t> hinted_ = 0;
  Bucket bucket_;
  Listener listener_;
  std::vector<std::shared_ptr<void>> observations_;

  std::atomic<int64_t> trusted_until_ = 0;
  std::atomic<uint64_t> term_ = 0;
  // The keeper may be waiting to hear that this gateway has read something.
  std::atomic<bool> awaited_ = false;
  std::atomic<bool> has_patterns_ = false;
  mutable std::shared_mutex patterns_mutex_;
  SubjectTrie<bool> patterns_;

  mutable Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);

  absl::Time next_check_ = absl::InfinitePast();  // Of the stream's settings.
  std::thread thread_;
};

}  // namespace subgate::nats::js
