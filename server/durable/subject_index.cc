#include "server/durable/subject_index.h"

#include <algorithm>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "server/durable/durable.h"

namespace subgate::durable {

bool DurableSet::Contains(const Durable& durable) const {
  return std::ranges::binary_search(durables_, durable.id(), {}, &Durable::id);
}

// Ensures that a durable stores a message once, even if several of its patterns match the subject.
class SubjectIndex::OverlapFilter {
 public:
  size_t unshared_durable_count() const { return unshared_durable_count_; }

  // Returns the last of `sets` without the members of the others, or null if none remains. The
  // result is valid until the next call.
  const SetPtr& FilterLastSet(std::span<const SetPtr* const> sets) {
    const SetPtr& last = *sets.back();
    if (sets.size() == 1 || last->multi_pattern_ids_.empty()) return last;
    const auto [entry, inserted] = results_.try_emplace(SetList(sets.begin(), sets.end()));
    if (inserted) entry->second = Subtract(last, sets.first(sets.size() - 1));
    return entry->second;
  }

 private:
  using SetList = absl::InlinedVector<const SetPtr*, 4>;

  SetPtr Subtract(const SetPtr& set, std::span<const SetPtr* const> others) {
    std::vector<uint32_t> duplicate_ids;
    for (const uint32_t id : set->multi_pattern_ids_) {
      const auto contains_id = [id](const SetPtr* other) {
        return std::ranges::binary_search((*other)->multi_pattern_ids_, id);
      };
      if (std::ranges::any_of(others, contains_id)) duplicate_ids.push_back(id);
    }
    if (duplicate_ids.empty()) return set;
    if (duplicate_ids.size() == set->size()) return nullptr;
    const SetPtr remainder = std::make_shared<DurableSet>();
    for (const DurablePtr& durable : set->durables_) {
      if (std::ranges::binary_search(duplicate_ids, durable->id())) continue;
      remainder->durables_.push_back(durable);
    }
    unshared_durable_count_ += remainder->size();
    return remainder;
  }

  absl::flat_hash_map<SetList, SetPtr> results_;
  size_t unshared_durable_count_ = 0;
};

DurableSet& SubjectIndex::GetMutableSet(const std::string& pattern) {
  SetPtr& set = sets_[pattern];
  if (set == nullptr) {
    set = std::make_shared<DurableSet>();
  } else if (set->frozen_) {
    SetPtr copy = std::make_shared<DurableSet>();
    copy->durables_ = set->durables_;
    copy->multi_pattern_ids_ = set->multi_pattern_ids_;
    set = std::move(copy);
  }
  return *set;
}

void SubjectIndex::ReplacePatterns(const DurablePtr& durable,
                                   std::span<const std::string> old_patterns,
                                   std::span<const std::string> new_patterns) {
  const uint32_t id = durable->id();
  const std::unique_lock lock(mutex_);
  for (const std::string& pattern : old_patterns) {
    DurableSet& set = GetMutableSet(pattern);
    std::erase(set.durables_, durable);
    std::erase(set.multi_pattern_ids_, id);
    if (set.durables_.empty()) sets_.Erase(pattern);
  }
  for (const std::string& pattern : new_patterns) {
    DurableSet& set = GetMutableSet(pattern);
    if (set.Contains(*durable)) continue;  // The pattern is listed twice.
    set.durables_.insert(std::ranges::upper_bound(set.durables_, id, {}, &Durable::id), durable);
    if (new_patterns.size() > 1) {
      set.multi_pattern_ids_.insert(std::ranges::upper_bound(set.multi_pattern_ids_, id), id);
    }
  }
  empty_ = sets_.empty();
}

BatchMatches SubjectIndex::MatchBatch(const Batch& batch) const {
  BatchMatches result;
  if (empty_) return result;
  absl::flat_hash_map<const DurableSet*, size_t> match_indexes;
  absl::InlinedVector<const SetPtr*, 4> sets;
  OverlapFilter overlap_filter;
  const std::shared_lock lock(mutex_);
  for (IndexRange run = {0, 0}; run.end < batch.size();) {
    run = {run.end, static_cast<uint32_t>(batch.FindRunEnd(run.end))};
    sets.clear();
    sets_.Match(batch.subject(run.begin), [&](const SetPtr& set) { sets.push_back(&set); });
    if (sets.empty()) continue;
    // The largest set comes first, so it is never filtered and stays shared.
    std::ranges::sort(sets, std::greater(), [](const SetPtr* set) { return (*set)->size(); });

    int64_t run_bytes = 0;
    for (uint32_t i = run.begin; i < run.end; ++i) run_bytes += std::ssize(batch.message(i));
    int32_t durable_count = 0;
    for (size_t set_count = 1; set_count <= sets.size(); ++set_count) {
      const SetPtr& set = overlap_filter.FilterLastSet({sets.data(), set_count});
      if (set == nullptr) continue;
      const auto [entry, inserted] = match_indexes.try_emplace(set.get(), result.matches.size());
      if (inserted) {
        if (!set->frozen_) set->frozen_ = true;
        result.matches.push_back({.set = set});
      }
      SubjectMatch& match = result.matches[entry->second];
      AppendRange(match.ranges, run);
      match.message_count += run.end - run.begin;
      match.message_bytes += run_bytes;
      durable_count += static_cast<int32_t>(set->size());
    }
    result.durable_counts.resize(batch.size());
    std::fill_n(result.durable_counts.begin() + run.begin, run.end - run.begin, durable_count);
  }
  result.unshared_durable_count = overlap_filter.unshared_durable_count();
  return result;
}

}  // namespace subgate::durable
