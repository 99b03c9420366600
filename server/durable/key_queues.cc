#include "server/durable/key_queues.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "server/util/check.h"

namespace subgate::durable {

bool KeyQueues::TryAcquire(uint32_t key, MessagePosition message) {
  const auto [entry, inserted] = queues_.try_emplace(key);
  Queue& queue = entry->second;
  if (queue.head != kNone) return queue.head == message;
  if (message >= queue.spill_floor) return false;
  // A requeued message can precede the spill floor of a starved key.
  if (!inserted) starved_keys_.erase({queue.spill_floor, key});
  queue.head = message;
  return true;
}

std::optional<MessagePosition> KeyQueues::FindHead(uint32_t key) const {
  const auto entry = queues_.find(key);
  if (entry == queues_.end() || entry->second.head == kNone) return std::nullopt;
  return entry->second.head;
}

bool KeyQueues::HasQueue(uint32_t key) const {
  const auto entry = queues_.find(key);
  if (entry == queues_.end()) return false;
  return !entry->second.waiting.empty() || entry->second.spill_floor != kNone;
}

bool KeyQueues::IsSpilled(uint32_t key, MessagePosition message) const {
  const auto entry = queues_.find(key);
  if (entry == queues_.end()) return false;
  return message >= entry->second.spill_floor && message != entry->second.head;
}

std::optional<MessagePosition> KeyQueues::Enqueue(uint32_t key, MessagePosition message) {
  Queue& queue = queues_.at(key);
  if (message >= queue.spill_floor) return message;
  SUBGATE_DCHECK(queue.head != kNone);
  const bool has_capacity = HasCapacity(queue);
  queue.waiting.insert(message);
  if (has_capacity) {
    CountWaiting(1);
    return std::nullopt;
  }
  if (queue.spill_floor == kNone) ++spilled_key_count_;
  const auto last = std::prev(queue.waiting.end());
  queue.spill_floor = *last;
  queue.waiting.erase(last);
  // A scan that is in progress may be past the new floor.
  queue.excluded_scan_id = scan_id_;
  return queue.spill_floor;
}

std::optional<MessagePosition> KeyQueues::Remove(uint32_t key, MessagePosition message) {
  const auto entry = queues_.find(key);
  if (entry == queues_.end()) return std::nullopt;
  Queue& queue = entry->second;
  if (queue.head != message) {
    if (queue.waiting.erase(message) > 0) CountWaiting(-1);
    return std::nullopt;
  }
  if (!queue.waiting.empty()) {
    queue.head = *queue.waiting.begin();
    queue.waiting.erase(queue.waiting.begin());
    CountWaiting(-1);
    return queue.head;
  }
  if (queue.spill_floor == kNone) {
    queues_.erase(entry);
  } else {
    queue.head = kNone;
    starved_keys_.emplace(queue.spill_floor, key);
  }
  return std::nullopt;
}

uint64_t KeyQueues::Clear() {
  uint64_t lowest_block = kEndBlock;
  for (const auto& [key, queue] : queues_) {
    lowest_block = std::min(lowest_block, queue.spill_floor.block);
  }
  queues_ = {};
  starved_keys_.clear();
  CountWaiting(-waiting_count_);
  spilled_key_count_ = 0;
  return lowest_block;
}

uint64_t KeyQueues::BeginRefill() {
  SUBGATE_CHECK(!starved_keys_.empty());
  const auto& [spill_floor, key] = *starved_keys_.begin();
  ++scan_id_;
  scan_start_ = {spill_floor.block, 0};
  scan_key_ = key;
  return scan_start_.block;
}

bool KeyQueues::CanRefill(uint32_t key, MessagePosition message) const {
  const auto entry = queues_.find(key);
  if (entry == queues_.end()) return false;
  const Queue& queue = entry->second;
  return message >= queue.spill_floor && message != queue.head && IsInScan(queue);
}

KeyQueues::Placement KeyQueues::Refill(uint32_t key, MessagePosition message) {
  SUBGATE_DCHECK(CanRefill(key, message));
  Queue& queue = queues_.at(key);
  const MessagePosition next = {message.block, message.index + 1};
  if (queue.head == kNone) {
    starved_keys_.erase({queue.spill_floor, key});
    queue.head = message;
    queue.spill_floor = next;
    return Placement::kHead;
  }
  if (HasCapacity(queue)) {
    queue.waiting.insert(message);
    CountWaiting(1);
    queue.spill_floor = next;
    return Placement::kWaiting;
  }
  queue.spill_floor = message;
  queue.excluded_scan_id = scan_id_;
  return Placement::kSpilled;
}

bool KeyQueues::ShouldContinueRefill(uint64_t block) const {
  const auto target = queues_.find(scan_key_);
  if (target != queues_.end() && IsInScan(target->second)) return true;
  const auto starved = starved_keys_.lower_bound({scan_start_, 0});
  return starved != starved_keys_.end() && starved->first.block <= block;
}

void KeyQueues::EndRefill(uint64_t end_block) {
  std::vector<uint32_t> keys = {scan_key_};
  for (const auto& [spill_floor, key] : starved_keys_) {
    if (spill_floor.block >= end_block) break;
    keys.push_back(key);
  }
  for (const uint32_t key : keys) AdvanceSpillFloor(key, end_block);
}

void KeyQueues::AdvanceSpillFloor(uint32_t key, uint64_t end_block) {
  const auto entry = queues_.find(key);
  if (entry == queues_.end() || !IsInScan(entry->second)) return;
  Queue& queue = entry->second;
  const bool starved = queue.head == kNone;
  if (starved) starved_keys_.erase({queue.spill_floor, key});
  queue.spill_floor = std::max(queue.spill_floor, MessagePosition{end_block, 0});
  if (queue.spill_floor == kNone) {
    --spilled_key_count_;
    if (starved) queues_.erase(entry);
  } else if (starved) {
    starved_keys_.emplace(queue.spill_floor, key);
  }
}

bool KeyQueues::HasCapacity(const Queue& queue) const {
  return budget_.CanAddWaiting(std::ssize(queue.waiting), waiting_count_);
}

bool KeyQueues::IsInScan(const Queue& queue) const {
  return queue.spill_floor != kNone && queue.spill_floor >= scan_start_ &&
         queue.excluded_scan_id != scan_id_;
}

void KeyQueues::CountWaiting(int64_t delta) {
  waiting_count_ += delta;
  budget_.AddWaiting(delta);
}

}  // namespace subgate::durable
