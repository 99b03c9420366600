// The most recent message ids, in 24 bytes each.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "server/broker/fingerprint.h"

namespace subgate {

// A FIFO queue of ids that is also a chained hash table: each entry links to the previous entry of
// its bucket. A chain ends where it leaves the queue, so removing the oldest id modifies no bucket.
// Not thread-safe.
class DuplicateWindow {
 public:
  enum class Lookup : uint8_t { kAbsent, kLive, kStored, kEarlierInBatch };

  DuplicateWindow(absl::Duration lifetime, size_t capacity);

  // Removes the ids that exceed `lifetime` or `capacity`.
  void Expire(absl::Time now);
  Lookup Find(const Fingerprint& id) const;
  // Like Find() for each id, but it also detects repetitions within `ids`.
  std::vector<Lookup> FindAll(std::span<const Fingerprint> ids);
  // `now` must not decrease between calls.
  void Add(const Fingerprint& id, bool stored, absl::Time now);
  void Remove(const Fingerprint& id);

  size_t size() const { return entries_.size(); }
  // Returns `lifetime`, or the age of the oldest id if the capacity makes that shorter.
  absl::Duration GetEffectiveLifetime(absl::Time now) const;

 private:
  struct Entry {
    Fingerprint id;
    uint32_t link : 31;  // The distance to the bucket's previous entry, or 0 for none.
    uint32_t stored : 1;
  };
  // The entries from the previous range up to position `end` were added between these times.
  struct TimeRange {
    uint64_t end;
    absl::Time first_time;
    absl::Time last_time;
  };

  // Positions count all entries ever added, from 1.
  uint64_t end_position() const { return first_position_ + entries_.size(); }
  size_t GetBucket(const Fingerprint& id) const;
  // The three Find methods return a position below `first_position_` if there is no such entry.
  uint64_t FindNewest(size_t bucket) const;
  uint64_t FindPrevious(uint64_t position) const;
  uint64_t FindPosition(const Fingerprint& id) const;
  void Prefetch(std::span<const Fingerprint> next) const;
  void LinkEntry(uint64_t position);
  void PushEntry(const Fingerprint& id, bool stored);
  void PopNewest();

  const absl::Duration lifetime_;
  const size_t capacity_;
  const uint64_t multiplier_;  // Random, so that no client can cause bucket collisions.
  std::deque<Entry> entries_;
  uint64_t first_position_ = 1;
  std::deque<TimeRange> time_ranges_;
  // The low 32 bits of each bucket's newest position. A stale value that has wrapped around points
  // into another bucket's chain, which only costs a few comparisons.
  std::vector<uint32_t> buckets_;
  int bucket_bits_ = 8;
};

}  // namespace subgate
