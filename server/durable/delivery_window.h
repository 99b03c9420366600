// The part of a durable's backlog that is in memory, and the order in which it is delivered.
//
// Every change to a backlog row is made to its Segment and saved from there. The *cursor* divides
// the backlog: each message before it is either in an active segment or spilled (see key_queues.h),
// and the rows from the cursor on have yet to be loaded.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "server/durable/engine_state.h"
#include "server/durable/key_queues.h"
#include "server/durable/records.h"
#include "server/durable/segment.h"
#include "server/durable/window_budget.h"

namespace subgate::durable {

// Not thread-safe.
class DeliveryWindow {
 public:
  explicit DeliveryWindow(WindowBudget& budget) : budget_(budget), keys_(budget) {}

  // ----- Delivery -----

  // The kReady messages of active segments. FindNext() may find that some must wait.
  int64_t ready_count() const { return ready_count_; }
  // Returns the next message to deliver, or an empty reference. If `strict_order` is true, no
  // message overtakes one that waits behind a first attempt.
  SlotRef FindNext(bool strict_order, absl::Time now);
  // Returns an empty reference if the message is done or not in memory.
  SlotRef FindMessage(MessagePosition position);
  // Returns true if a message for which FindMessage() fails may still be in the stored backlog.
  bool MayBeUnloaded(MessagePosition position) const {
    return position.block >= cursor_ || keys_.has_spilled_keys();
  }
  void SetState(SlotRef message, Slot::State state);
  void ForEachInFlight(absl::FunctionRef<void(SlotRef)> visit);
  // If `ordered` is true, all messages count as having the same key.
  void SetOrdered(bool ordered);

  // ----- Timers -----

  // Moves the timer of `segment` to `time`, if that is earlier.
  void SetTimer(Segment& segment, absl::Time time);
  absl::Time next_timer() const {
    return timers_.empty() ? absl::InfiniteFuture() : timers_.begin()->first;
  }
  // Clears the earliest timer and returns its segment.
  Segment& PopTimer();

  // ----- Loading -----

  uint64_t cursor() const { return cursor_; }
  // Records that storage has a row for `block` that may not be loaded.
  void RewindCursor(uint64_t block) { cursor_ = std::min(cursor_, block); }
  // Records that storage has no row at or after the cursor.
  void MoveCursorToEnd() { cursor_ = kEndBlock; }
  // Returns true if the row at the cursor is needed in order to have `ready_target` ready messages.
  bool NeedsNextRow(int64_t ready_target) const;
  // Loads the first row at or after the cursor, and moves the cursor past it.
  void LoadNextRow(uint64_t block, const BacklogRow& row, ClockSnapshot now);

  // A refill scan, as in KeyQueues. RefillFromRow() returns true if the scan should continue.
  bool needs_refill() const { return keys_.starved_key_count() > 0; }
  uint64_t BeginRefill() { return keys_.BeginRefill(); }
  bool RefillFromRow(uint64_t block, const BacklogRow& row, ClockSnapshot now);
  void EndRefill(uint64_t end_block) {
    keys_.EndRefill(end_block >= cursor_ ? kEndBlock : end_block);
  }

  // Lists the blocks of the next ready messages, until one of the limits is reached.
  std::vector<uint64_t> ListReadyBlocks(int64_t max_messages, int64_t max_bytes,
                                        size_t max_blocks) const;

  // ----- Modifying and saving -----

  // Returns null unless all messages of the row are in memory.
  Segment* FindCompleteSegment(uint64_t block);
  // Returns the segment of `block`, after adding the messages of the stored `row` that it lacks.
  Segment& LoadSegment(uint64_t block, const BacklogRow& row, ClockSnapshot now);
  // Adds `message` with no failures to a complete segment. Returns false if it is there already.
  bool RestoreMessage(Segment& segment, const MessageMetadata& message);

  void MarkUnsaved(Segment& segment);
  bool has_unsaved_changes() const { return !unsaved_segments_.empty(); }
  // Returns the changes of the unsaved segments, and frees the memory that is no longer needed.
  std::vector<BacklogChange> TakeChanges(ClockSnapshot now);
  // Frees all saved segments and rewinds the cursor. No message may be in flight.
  void Unload();

 private:
  uint32_t GetKey(uint32_t key_hash) const { return ordered_ ? 1 : key_hash; }
  Segment* FindSegment(uint64_t block);
  bool StopsDelivery(uint32_t key, MessagePosition position, bool strict_order);
  void QueueBehindKey(uint32_t key, SlotRef message);
  Slot::State GetInitialState(uint32_t key_hash, MessagePosition position) const;
  void CountSlot(Segment& segment, Slot::State state, int32_t delta);
  void CountReady(Segment& segment, int32_t delta);
  void Activate(Segment& segment);
  static BacklogChange DescribeChange(const Segment& segment, ClockSnapshot now);
  void EvictSpilledSlots();
  void ShrinkSegment(Segment& segment);
  void EraseSegment(Segment& segment);

  WindowBudget& budget_;
  int64_t weight_ = 0;
  uint64_t cursor_ = kEndBlock;
  std::map<uint64_t, Segment> segments_;
  Segment* last_found_segment_ = nullptr;
  absl::btree_map<uint64_t, Segment*> ready_segments_;  // Active, with a kReady slot.
  int64_t ready_count_ = 0;
  bool ordered_ = false;
  KeyQueues keys_;
  std::set<std::pair<absl::Time, uint64_t>> timers_;
  std::vector<Segment*> unsaved_segments_;
  std::vector<uint64_t> blocks_with_spilled_slots_;
};

}  // namespace subgate::durable
