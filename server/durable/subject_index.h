// Finds the durables whose patterns match the messages of a batch.
//
// The durables of one pattern form an immutable, shared DurableSet. A publish thus refers to any
// number of them through one pointer, and a commit can merge publishes by comparing pointers.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "server/broker/batch.h"
#include "server/durable/storage.h"
#include "server/router/subject_trie.h"

namespace subgate::durable {

class DurableSet {
 public:
  // Sorted by id.
  const std::vector<DurablePtr>& durables() const { return durables_; }
  size_t size() const { return durables_.size(); }
  bool Contains(const Durable& durable) const;

 private:
  friend class SubjectIndex;

  std::vector<DurablePtr> durables_;
  // The sorted ids of the members that have several patterns, and can thus be in another set too.
  std::vector<uint32_t> multi_pattern_ids_;
  // Set once a match has returned it. From then on, a change replaces it with a copy.
  mutable std::atomic<bool> frozen_ = false;
};

// The indexes in [begin, end).
struct IndexRange {
  uint32_t begin;
  uint32_t end;
};
using IndexRanges = absl::InlinedVector<IndexRange, 2>;

// Appends `range` to `ranges`, merging it into the last one if they are adjacent.
inline void AppendRange(IndexRanges& ranges, IndexRange range) {
  if (!ranges.empty() && ranges.back().end == range.begin) {
    ranges.back().end = range.end;
  } else {
    ranges.push_back(range);
  }
}

// Messages of a batch that every durable in `set` stores.
struct SubjectMatch {
  std::shared_ptr<const DurableSet> set;
  IndexRanges ranges = {};
  int64_t message_count = 0;
  int64_t message_bytes = 0;
};

struct BatchMatches {
  // A durable can be in several matches, but those have no message in common.
  std::vector<SubjectMatch> matches;
  // The number of durables that store each message. Empty if `matches` is.
  std::vector<int32_t> durable_counts;
  // The total size of the sets that were built for this batch alone, due to overlapping patterns.
  size_t unshared_durable_count = 0;
};

// Thread-safe. Its mutex is acquired after the engine lock.
class SubjectIndex {
 public:
  // Replaces the patterns of `durable` atomically. Either list may be empty.
  void ReplacePatterns(const DurablePtr& durable, std::span<const std::string> old_patterns,
                       std::span<const std::string> new_patterns);

  // Allocates nothing if no durable matches.
  BatchMatches MatchBatch(const Batch& batch) const;

 private:
  using SetPtr = std::shared_ptr<DurableSet>;
  class OverlapFilter;

  DurableSet& GetMutableSet(const std::string& pattern);

  mutable std::shared_mutex mutex_;
  SubjectTrie<SetPtr> sets_;  // Guarded by `mutex_`.
  std::atomic<bool> empty_ = true;
};

}  // namespace subgate::durable
