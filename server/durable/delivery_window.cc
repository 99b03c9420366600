#include "server/durable/delivery_window.h"

#include <algorithm>

#include "server/util/check.h"

namespace subgate::durable {
namespace {

using SlotState = Slot::State;

// The memory of a segment, in slots.
constexpr int64_t kSegmentWeight = 5;

int64_t ComputeWeight(const Segment& segment) {
  return segment.weighted_count == 0 ? 0 : kSegmentWeight + segment.weighted_count;
}

bool HasWeight(SlotState state) {
  return state == SlotState::kReady || state == SlotState::kDelayed ||
         state == SlotState::kInFlight;
}

// Returns a kDone slot with no failures.
Slot MakeSlot(const MessageMetadata& message) {
  return {.index = static_cast<uint16_t>(message.index),
          .size = message.size,
          .key_hash = message.key_hash};
}

// Returns the first slot whose index is not below `index`.
std::vector<Slot>::iterator FindLowerBound(std::vector<Slot>& slots, uint32_t index) {
  if (!slots.empty()) {
    // Indexes are usually consecutive.
    const size_t offset = index - slots.front().index;
    if (offset < slots.size() && slots[offset].index == index) return slots.begin() + offset;
  }
  return std::ranges::lower_bound(slots, index, {}, &Slot::index);
}

}  // namespace

SlotRef DeliveryWindow::FindNext(bool strict_order, absl::Time now) {
  while (!ready_segments_.empty() && ready_segments_.begin()->first < cursor_) {
    Segment& segment = *ready_segments_.begin()->second;
    while (segment.slots[segment.first_ready].state != SlotState::kReady) ++segment.first_ready;
    const SlotRef message{&segment, &segment.slots[segment.first_ready]};
    const uint32_t key = GetKey(message.slot->key_hash);
    if (key != 0 && !keys_.TryAcquire(key, message.position())) {
      if (StopsDelivery(key, message.position(), strict_order)) return {};
      QueueBehindKey(key, message);
    } else if (message.slot->time > now) {
      SetState(message, SlotState::kDelayed);
      SetTimer(segment, message.slot->time);
    } else {
      return message;
    }
  }
  return {};
}

// Returns true if no later message may overtake the one at `position`, whose key is in use.
bool DeliveryWindow::StopsDelivery(uint32_t key, MessagePosition position, bool strict_order) {
  if (!ordered_ && !strict_order) return false;
  const std::optional<MessagePosition> head = keys_.FindHead(key);
  // The head is later than a requeued message, and must be able to pass it.
  if (!head || *head > position) return false;
  if (ordered_) return true;
  if (keys_.HasQueue(key)) return false;
  const Slot& head_slot = *FindMessage(*head).slot;
  return head_slot.state == SlotState::kInFlight && head_slot.failures == 0;
}

void DeliveryWindow::QueueBehindKey(uint32_t key, SlotRef message) {
  SetState(message, SlotState::kWaiting);
  const std::optional<MessagePosition> spilled = keys_.Enqueue(key, message.position());
  if (spilled) SetState(FindMessage(*spilled), SlotState::kSpilled);
}

Segment* DeliveryWindow::FindSegment(uint64_t block) {
  if (last_found_segment_ == nullptr || last_found_segment_->block != block) {
    const auto entry = segments_.find(block);
    if (entry == segments_.end()) return nullptr;
    last_found_segment_ = &entry->second;
  }
  return last_found_segment_;
}

SlotRef DeliveryWindow::FindMessage(MessagePosition position) {
  Segment* segment = FindSegment(position.block);
  if (segment == nullptr) return {};
  const auto slot = FindLowerBound(segment->slots, position.index);
  if (slot == segment->slots.end() || slot->index != position.index) return {};
  return slot->state == SlotState::kDone ? SlotRef() : SlotRef{segment, &*slot};
}

void DeliveryWindow::SetState(SlotRef message, SlotState state) {
  Segment& segment = *message.segment;
  Slot& slot = *message.slot;
  SUBGATE_DCHECK(slot.state != SlotState::kDone);
  if (slot.state == state) return;
  if (HasWeight(slot.state) && HasWeight(state)) {
    // The common case, in which the other counts do not change.
    if (slot.state == SlotState::kReady) CountReady(segment, -1);
    if (state == SlotState::kReady) CountReady(segment, 1);
  } else {
    CountSlot(segment, slot.state, -1);
    if (state != SlotState::kDone) CountSlot(segment, state, 1);
  }
  slot.state = state;

  if (state == SlotState::kReady) {
    segment.first_ready = std::min<uint32_t>(segment.first_ready, &slot - segment.slots.data());
  } else if (state == SlotState::kDone) {
    segment.unsaved_byte_delta -= slot.size;
    MarkUnsaved(segment);
    if (keys_.empty()) return;
    const std::optional<MessagePosition> head =
        keys_.Remove(GetKey(slot.key_hash), message.position());
    if (head) SetState(FindMessage(*head), SlotState::kReady);
  }
}

// Adds `delta` slots of `state`, which is not kDone, to the counts of `segment` and the window.
void DeliveryWindow::CountSlot(Segment& segment, SlotState state, int32_t delta) {
  segment.live_count += delta;
  if (state == SlotState::kSpilled) {
    if (segment.spilled_count == 0) blocks_with_spilled_slots_.push_back(segment.block);
    segment.spilled_count += delta;
  }
  if (!HasWeight(state)) return;
  const int64_t old_weight = ComputeWeight(segment);
  segment.weighted_count += delta;
  const int64_t weight_delta = ComputeWeight(segment) - old_weight;
  weight_ += weight_delta;
  budget_.AddWeight(weight_delta);
  if (state == SlotState::kReady) CountReady(segment, delta);
}

void DeliveryWindow::CountReady(Segment& segment, int32_t delta) {
  const bool had_ready_slots = segment.ready_count > 0;
  segment.ready_count += delta;
  if (!segment.active) return;
  ready_count_ += delta;
  if (segment.ready_count == 0) {
    ready_segments_.erase(segment.block);
  } else if (!had_ready_slots) {
    ready_segments_.emplace(segment.block, &segment);
  }
}

void DeliveryWindow::ForEachInFlight(absl::FunctionRef<void(SlotRef)> visit) {
  for (auto& [block, segment] : segments_) {
    for (Slot& slot : segment.slots) {
      if (slot.state == SlotState::kInFlight) visit({&segment, &slot});
    }
  }
}

void DeliveryWindow::SetOrdered(bool ordered) {
  if (ordered_ == ordered) return;
  ordered_ = ordered;
  RewindCursor(keys_.Clear());
  for (auto& [block, segment] : segments_) {
    for (Slot& slot : segment.slots) {
      const SlotRef message{&segment, &slot};
      const uint32_t key = GetKey(slot.key_hash);
      if (slot.state == SlotState::kInFlight) {
        if (key != 0) keys_.TryAcquire(key, message.position());
      } else if (slot.state != SlotState::kDone) {
        SetState(message, SlotState::kReady);
      }
    }
  }
}

void DeliveryWindow::SetTimer(Segment& segment, absl::Time time) {
  if (time >= segment.timer) return;
  timers_.erase({segment.timer, segment.block});
  segment.timer = time;
  timers_.emplace(time, segment.block);
}

Segment& DeliveryWindow::PopTimer() {
  Segment& segment = *FindSegment(timers_.begin()->second);
  timers_.erase(timers_.begin());
  segment.timer = absl::InfiniteFuture();
  return segment;
}

bool DeliveryWindow::NeedsNextRow(int64_t ready_target) const {
  if (cursor_ == kEndBlock) return false;
  // After a rewind, the ready messages cannot be delivered until the cursor has passed them.
  if (ready_count_ > 0 && ready_segments_.begin()->first >= cursor_) return true;
  // Each starved key is about to load a message.
  const int64_t weight = weight_ + keys_.starved_key_count();
  return ready_count_ < ready_target && weight < budget_.GetMaxWeight(ready_target);
}

void DeliveryWindow::LoadNextRow(uint64_t block, const BacklogRow& row, ClockSnapshot now) {
  SUBGATE_CHECK(block >= cursor_);
  Segment& segment = LoadSegment(block, row, now);
  if (segment.spilled_count > 0) {
    // A refill scan that ends at a rewound cursor leaves the later spilled slots to this method.
    for (Slot& slot : segment.slots) {
      if (slot.state != SlotState::kSpilled) continue;
      SetState({&segment, &slot}, GetInitialState(slot.key_hash, {block, slot.index}));
    }
  }
  Activate(segment);
  cursor_ = block + 1;
  EvictSpilledSlots();
}

bool DeliveryWindow::RefillFromRow(uint64_t block, const BacklogRow& row, ClockSnapshot now) {
  SUBGATE_CHECK(block < cursor_);
  const auto can_refill = [&](const auto& message) {
    return keys_.CanRefill(GetKey(message.key_hash), {block, message.index});
  };
  if (std::ranges::any_of(row.messages, can_refill)) {
    Segment& segment = LoadSegment(block, row, now);
    Activate(segment);
    for (Slot& slot : segment.slots) {
      if (slot.state != SlotState::kSpilled && slot.state != SlotState::kReady) continue;
      if (!can_refill(slot)) continue;
      const SlotRef message{&segment, &slot};
      switch (keys_.Refill(GetKey(slot.key_hash), message.position())) {
        case KeyQueues::Placement::kHead:
          SetState(message, SlotState::kReady);
          break;
        case KeyQueues::Placement::kWaiting:
          SetState(message, SlotState::kWaiting);
          break;
        case KeyQueues::Placement::kSpilled:
          SetState(message, SlotState::kSpilled);
          break;
      }
    }
    EvictSpilledSlots();
  }
  return keys_.ShouldContinueRefill(block);
}

void DeliveryWindow::Activate(Segment& segment) {
  if (segment.active) return;
  segment.active = true;
  ready_count_ += segment.ready_count;
  if (segment.ready_count > 0) ready_segments_.emplace(segment.block, &segment);
}

std::vector<uint64_t> DeliveryWindow::ListReadyBlocks(int64_t max_messages, int64_t max_bytes,
                                                      size_t max_blocks) const {
  std::vector<uint64_t> blocks;
  for (const auto& [block, segment] : ready_segments_) {
    blocks.push_back(block);
    max_messages -= segment->ready_count;
    max_bytes -= segment->loaded_bytes;
    if (max_messages <= 0 || max_bytes <= 0 || blocks.size() == max_blocks) break;
  }
  return blocks;
}

Segment* DeliveryWindow::FindCompleteSegment(uint64_t block) {
  Segment* segment = FindSegment(block);
  return segment == nullptr || segment->partial ? nullptr : segment;
}

SlotState DeliveryWindow::GetInitialState(uint32_t key_hash, MessagePosition position) const {
  const bool spilled = keys_.has_spilled_keys() && keys_.IsSpilled(GetKey(key_hash), position);
  return spilled ? SlotState::kSpilled : SlotState::kReady;
}

Segment& DeliveryWindow::LoadSegment(uint64_t block, const BacklogRow& row, ClockSnapshot now) {
  const auto [entry, inserted] = segments_.try_emplace(block);
  Segment& segment = entry->second;
  if (inserted) {
    segment.block = block;
    segment.publish_time = row.publish_time;
  } else if (!segment.partial) {
    return segment;
  }

  // The slots in memory are newer than the stored row, so they take precedence.
  std::vector<Slot> slots;
  slots.reserve(row.messages.size());
  auto existing = segment.slots.begin();
  int32_t ready_count = 0;
  int32_t spilled_count = 0;
  for (const MessageMetadata& message : row.messages) {
    for (; existing != segment.slots.end() && existing->index <= message.index; ++existing) {
      slots.push_back(*existing);
    }
    if (!slots.empty() && slots.back().index == message.index) continue;
    Slot& slot = slots.emplace_back(MakeSlot(message));
    slot.failures = message.failures;
    slot.isolated = message.isolated;
    if (message.redelivery_time > now.wall) {
      slot.time = now.monotonic + (message.redelivery_time - now.wall);
    }
    slot.state = GetInitialState(message.key_hash, {block, message.index});
    ++(slot.state == SlotState::kReady ? ready_count : spilled_count);
  }
  slots.insert(slots.end(), existing, segment.slots.end());

  segment.slots = std::move(slots);
  segment.loaded_bytes = row.message_bytes();
  segment.partial = false;
  segment.first_ready = 0;
  if (ready_count > 0) CountSlot(segment, SlotState::kReady, ready_count);
  if (spilled_count > 0) CountSlot(segment, SlotState::kSpilled, spilled_count);
  return segment;
}

bool DeliveryWindow::RestoreMessage(Segment& segment, const MessageMetadata& message) {
  SUBGATE_CHECK(!segment.partial);
  auto slot = FindLowerBound(segment.slots, message.index);
  if (slot == segment.slots.end() || slot->index != message.index) {
    slot = segment.slots.insert(slot, Slot());
  }
  if (slot->state != SlotState::kDone) return false;
  *slot = MakeSlot(message);
  slot->state = SlotState::kReady;
  CountSlot(segment, SlotState::kReady, 1);
  segment.first_ready = 0;
  segment.unsaved_byte_delta += message.size;
  MarkUnsaved(segment);
  if (!segment.active) RewindCursor(segment.block);
  return true;
}

void DeliveryWindow::MarkUnsaved(Segment& segment) {
  if (segment.unsaved) return;
  segment.unsaved = true;
  unsaved_segments_.push_back(&segment);
}

BacklogChange DeliveryWindow::DescribeChange(const Segment& segment, ClockSnapshot now) {
  BacklogChange change{.block = segment.block,
                       .row = {.publish_time = segment.publish_time},
                       .partial = segment.partial,
                       .byte_delta = segment.unsaved_byte_delta};
  if (segment.live_count == 0 && !segment.partial) return change;
  change.row.messages.reserve(segment.live_count);
  for (const Slot& slot : segment.slots) {
    if (slot.state == SlotState::kDone) {
      if (segment.partial) change.removed_indexes.push_back(slot.index);
      continue;
    }
    MessageMetadata& message = change.row.messages.emplace_back(MessageMetadata{
        .index = slot.index,
        .size = slot.size,
        .key_hash = slot.key_hash,
        .failures = slot.failures,
        .isolated = slot.isolated,
    });
    if (slot.state != SlotState::kInFlight && slot.time > now.monotonic) {
      message.redelivery_time = now.wall + (slot.time - now.monotonic);
    }
  }
  return change;
}

std::vector<BacklogChange> DeliveryWindow::TakeChanges(ClockSnapshot now) {
  std::vector<BacklogChange> changes;
  changes.reserve(unsaved_segments_.size());
  for (Segment* segment : unsaved_segments_) {
    changes.push_back(DescribeChange(*segment, now));
    segment->unsaved = false;
    segment->unsaved_byte_delta = 0;
    ShrinkSegment(*segment);
  }
  unsaved_segments_ = std::vector<Segment*>();
  EvictSpilledSlots();
  return changes;
}

void DeliveryWindow::Unload() {
  RewindCursor(keys_.Clear());
  if (!segments_.empty()) RewindCursor(segments_.begin()->first);
  ready_segments_.clear();
  ready_count_ = 0;
  blocks_with_spilled_slots_.clear();
  for (auto next = segments_.begin(); next != segments_.end();) {
    Segment& segment = next->second;
    ++next;
    segment.active = false;
    if (!segment.unsaved) {
      EraseSegment(segment);
      continue;
    }
    for (Slot& slot : segment.slots) {
      SUBGATE_DCHECK(slot.state != SlotState::kInFlight);
      if (slot.state != SlotState::kDone) SetState({&segment, &slot}, SlotState::kReady);
    }
  }
}

// An unsaved segment keeps its spilled slots until TakeChanges().
void DeliveryWindow::EvictSpilledSlots() {
  for (const uint64_t block : blocks_with_spilled_slots_) {
    Segment* segment = FindSegment(block);
    if (segment != nullptr && !segment->unsaved) ShrinkSegment(*segment);
  }
  blocks_with_spilled_slots_.clear();
}

// Frees the slots that only storage needs to know.
void DeliveryWindow::ShrinkSegment(Segment& segment) {
  if (!segment.active || segment.live_count == segment.spilled_count) {
    EraseSegment(segment);
    return;
  }
  if (segment.spilled_count == 0 && segment.live_count >= std::ssize(segment.slots) / 2) return;
  std::erase_if(segment.slots, [](const Slot& slot) {
    return slot.state == SlotState::kDone || slot.state == SlotState::kSpilled;
  });
  segment.slots.shrink_to_fit();
  segment.first_ready = 0;
  if (segment.spilled_count > 0) segment.partial = true;
  segment.live_count -= segment.spilled_count;
  segment.spilled_count = 0;
}

void DeliveryWindow::EraseSegment(Segment& segment) {
  SUBGATE_CHECK(!segment.unsaved);
  SUBGATE_CHECK(!segment.active || segment.weighted_count == 0);
  const uint64_t block = segment.block;
  weight_ -= ComputeWeight(segment);
  budget_.AddWeight(-ComputeWeight(segment));
  timers_.erase({segment.timer, block});
  last_found_segment_ = nullptr;
  segments_.erase(block);
}

}  // namespace subgate::durable
