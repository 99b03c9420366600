#include "server/broker/duplicate_window.h"

#include <algorithm>

#include "server/util/random.h"

namespace subgate {
namespace {

// An id can expire late by the lifetime divided by this.
constexpr int kTimeRangesPerLifetime = 1000;
// Keeps every link within its 31 bits.
constexpr size_t kMaxCapacity = size_t{1} << 30;
// About the number of ids that are processed during one CPU cache miss.
constexpr size_t kPrefetchDistance = 4;

}  // namespace

DuplicateWindow::DuplicateWindow(absl::Duration lifetime, size_t capacity)
    : lifetime_(lifetime),
      capacity_(std::min(capacity, kMaxCapacity)),
      multiplier_(GenerateSecureRandom() | 1) {
  buckets_.resize(size_t{1} << bucket_bits_);
}

void DuplicateWindow::Expire(absl::Time now) {
  uint64_t first = end_position() - std::min(entries_.size(), capacity_);
  for (; !time_ranges_.empty(); time_ranges_.pop_front()) {
    if (time_ranges_.front().end > first && now - time_ranges_.front().last_time < lifetime_) break;
    first = std::max(first, time_ranges_.front().end);
  }
  entries_.erase(entries_.begin(),
                 entries_.begin() + static_cast<ptrdiff_t>(first - first_position_));
  first_position_ = first;
}

size_t DuplicateWindow::GetBucket(const Fingerprint& id) const {
  return (uint64_t{id[0]} << 32 | id[1]) * multiplier_ >> (64 - bucket_bits_);
}

uint64_t DuplicateWindow::FindNewest(size_t bucket) const {
  const uint32_t age = static_cast<uint32_t>(end_position()) - buckets_[bucket];
  return age == 0 || age > entries_.size() ? 0 : end_position() - age;
}

uint64_t DuplicateWindow::FindPrevious(uint64_t position) const {
  const uint32_t link = entries_[position - first_position_].link;
  return link == 0 ? 0 : position - link;
}

uint64_t DuplicateWindow::FindPosition(const Fingerprint& id) const {
  uint64_t position = FindNewest(GetBucket(id));
  for (; position >= first_position_; position = FindPrevious(position)) {
    const Fingerprint& other = entries_[position - first_position_].id;
    if (other[0] == id[0] && other == id) break;
  }
  return position;
}

DuplicateWindow::Lookup DuplicateWindow::Find(const Fingerprint& id) const {
  const uint64_t position = FindPosition(id);
  if (position < first_position_) return Lookup::kAbsent;
  return entries_[position - first_position_].stored ? Lookup::kStored : Lookup::kLive;
}

// Each step along a chain is a cache miss, so this prefetches one step for each of several upcoming
// ids. It is inlined because GCC removes a call that only prefetches.
[[gnu::always_inline]] inline void DuplicateWindow::Prefetch(
    std::span<const Fingerprint> next) const {
  constexpr size_t kPrefetchDepth = 3;
  if (next.size() <= (kPrefetchDepth + 1) * kPrefetchDistance) return;
  __builtin_prefetch(&buckets_[GetBucket(next[(kPrefetchDepth + 1) * kPrefetchDistance])]);
  for (size_t depth = 0; depth < kPrefetchDepth; ++depth) {
    uint64_t position = FindNewest(GetBucket(next[(kPrefetchDepth - depth) * kPrefetchDistance]));
    for (size_t step = 0; step < depth && position >= first_position_; ++step)
      position = FindPrevious(position);
    if (position < first_position_) continue;
    // An entry can span two cache lines.
    __builtin_prefetch(&entries_[position - first_position_]);
    __builtin_prefetch(&entries_[position - first_position_] + 1);
  }
}

std::vector<DuplicateWindow::Lookup> DuplicateWindow::FindAll(std::span<const Fingerprint> ids) {
  const uint64_t batch_start = end_position();
  std::vector<Lookup> lookups(ids.size(), Lookup::kAbsent);
  for (size_t i = 0; i < ids.size(); ++i) {
    Prefetch(ids.subspan(i));
    const uint64_t position = FindPosition(ids[i]);
    if (position < first_position_) {
      PushEntry(ids[i], false);
    } else {
      lookups[i] = position >= batch_start ? Lookup::kEarlierInBatch : Find(ids[i]);
    }
  }
  while (end_position() > batch_start) PopNewest();
  return lookups;
}

void DuplicateWindow::LinkEntry(uint64_t position) {
  Entry& entry = entries_[position - first_position_];
  const size_t bucket = GetBucket(entry.id);
  const uint64_t previous = FindNewest(bucket);
  entry.link = previous >= first_position_ && previous < position ? position - previous : 0;
  buckets_[bucket] = static_cast<uint32_t>(position);
}

void DuplicateWindow::PushEntry(const Fingerprint& id, bool stored) {
  entries_.push_back({.id = id, .link = 0, .stored = stored});
  if (entries_.size() <= 2 * buckets_.size()) {
    LinkEntry(end_position() - 1);
    return;
  }
  ++bucket_bits_;
  buckets_.assign(size_t{1} << bucket_bits_, static_cast<uint32_t>(first_position_ - 1));
  for (size_t i = 0; i < entries_.size(); ++i) {
    const size_t ahead = std::min(i + 4 * kPrefetchDistance, entries_.size() - 1);
    __builtin_prefetch(&buckets_[GetBucket(entries_[ahead].id)]);
    LinkEntry(first_position_ + i);
  }
}

void DuplicateWindow::PopNewest() {
  const Entry& entry = entries_.back();
  buckets_[GetBucket(entry.id)] = static_cast<uint32_t>(
      entry.link == 0 ? first_position_ - 1 : end_position() - 1 - entry.link);
  entries_.pop_back();
}

void DuplicateWindow::Add(const Fingerprint& id, bool stored, absl::Time now) {
  PushEntry(id, stored);
  if (time_ranges_.empty() ||
      (now != time_ranges_.back().last_time &&
       now - time_ranges_.back().first_time > lifetime_ / kTimeRangesPerLifetime)) {
    time_ranges_.push_back({.end = 0, .first_time = now, .last_time = now});
  }
  time_ranges_.back().end = end_position();
  time_ranges_.back().last_time = now;
}

void DuplicateWindow::Remove(const Fingerprint& id) {
  const uint64_t position = FindPosition(id);
  // The entry stays in its chain, with a fingerprint that no message has.
  if (position >= first_position_) entries_[position - first_position_].id[3] ^= 1;
}

absl::Duration DuplicateWindow::GetEffectiveLifetime(absl::Time now) const {
  if (entries_.size() < capacity_) return lifetime_;
  return time_ranges_.empty() ? absl::ZeroDuration()
                              : std::min(lifetime_, now - time_ranges_.front().last_time);
}

}  // namespace subgate
