// A cache that is bounded in bytes and evicts the least recently used entry.
#pragma once

#include <cstddef>
#include <list>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace subgate {

// The newest entry is always kept, even if it alone exceeds the capacity. Not thread-safe.
template <typename Key, typename Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  size_t used_bytes() const { return used_bytes_; }

  // Marks the entry as the most recently used. Returns null if `key` is absent. The pointer is
  // valid until the next Insert() or Erase().
  Value* Find(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, found->second);
    return &found->second->value;
  }

  // Replaces any entry for `key`. `size_bytes` is the memory that `key` and `value` refer to; the
  // cache adds its own overhead.
  void Insert(const Key& key, Value value, size_t size_bytes) {
    Erase(key);
    const size_t charged_bytes = size_bytes + kEntryOverheadBytes;
    used_bytes_ += charged_bytes;
    index_[key] = entries_.insert(entries_.end(), Entry{key, std::move(value), charged_bytes});
    while (used_bytes_ > capacity_bytes_ && entries_.size() > 1) Erase(entries_.front().key);
  }

  void Erase(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return;
    const auto entry = found->second;
    index_.erase(found);
    used_bytes_ -= entry->charged_bytes;
    entries_.erase(entry);
  }

 private:
  struct Entry {
    Key key;
    Value value;
    size_t charged_bytes;
  };
  static constexpr size_t kEntryOverheadBytes = 96;

  const size_t capacity_bytes_;
  size_t used_bytes_ = 0;
  std::list<Entry> entries_;  // The least recently used first.
  absl::flat_hash_map<Key, typename std::list<Entry>::iterator> index_;
};

}  // namespace subgate
