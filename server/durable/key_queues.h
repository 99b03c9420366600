// The per-key order of one durable, in bounded memory.
//
// Each key that is in use has a *head*, the only one of its messages that may be delivered, and a
// queue of *waiting* messages. When WindowBudget allows no more waiting messages, the key *spills*:
// it records a *spill floor*, and its messages from that position on are left in storage. A key
// that has finished its messages in memory is *starved*. A *refill scan* then reads the rows from
// the lowest floor of a starved key, and refills every spilled key whose floor it passes.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "server/durable/records.h"
#include "server/durable/window_budget.h"

namespace subgate::durable {

// A `key` is a key's hash. Not thread-safe.
class KeyQueues {
 public:
  enum class Placement : uint8_t { kHead, kWaiting, kSpilled };

  explicit KeyQueues(WindowBudget& budget) : budget_(budget) {}

  bool empty() const { return queues_.empty(); }
  bool has_spilled_keys() const { return spilled_key_count_ > 0; }
  int64_t starved_key_count() const { return std::ssize(starved_keys_); }

  // Returns true if `message` is the head of `key`, or has become it because the key was free.
  bool TryAcquire(uint32_t key, MessagePosition message);
  // Returns nullopt if `key` has no head.
  std::optional<MessagePosition> FindHead(uint32_t key) const;
  // Returns true if `key` has waiting or spilled messages.
  bool HasQueue(uint32_t key) const;
  bool IsSpilled(uint32_t key, MessagePosition message) const;

  // Queues a message for which TryAcquire() failed. Returns the message that was spilled, if any:
  // `message` itself, or a later one that was waiting.
  std::optional<MessagePosition> Enqueue(uint32_t key, MessagePosition message);
  // Removes a finished message. Returns the new head, if a waiting message has become it.
  std::optional<MessagePosition> Remove(uint32_t key, MessagePosition message);
  // Removes all keys. Returns the lowest block that may have spilled messages, or kEndBlock.
  uint64_t Clear();

  // Starts a refill scan and returns its first block. Requires a starved key.
  uint64_t BeginRefill();
  // Returns true if the scan must pass `message` to Refill(), in position order.
  bool CanRefill(uint32_t key, MessagePosition message) const;
  Placement Refill(uint32_t key, MessagePosition message);
  // Returns true if the scan should continue after `block`.
  bool ShouldContinueRefill(uint64_t block) const;
  // Ends a scan that has covered all rows before `end_block`. Pass kEndBlock if it has covered all
  // rows that can have spilled messages.
  void EndRefill(uint64_t end_block);

 private:
  static constexpr MessagePosition kNone = {kEndBlock, 0};

  // Invariants: all of `waiting` is before `spill_floor`. Without a `head`, `waiting` is empty and
  // the key is in `starved_keys_`.
  struct Queue {
    MessagePosition head = kNone;
    absl::btree_set<MessagePosition> waiting = {};
    // No spilled message is before this position. kNone if the key has not spilled.
    MessagePosition spill_floor = kNone;
    // The id of a scan that has left one of its messages spilled, and must not refill later ones.
    uint64_t excluded_scan_id = 0;
  };

  bool HasCapacity(const Queue& queue) const;
  bool IsInScan(const Queue& queue) const;
  void CountWaiting(int64_t delta);
  void AdvanceSpillFloor(uint32_t key, uint64_t end_block);

  WindowBudget& budget_;
  absl::flat_hash_map<uint32_t, Queue> queues_;
  absl::btree_set<std::pair<MessagePosition, uint32_t>> starved_keys_;  // By spill floor.
  int64_t waiting_count_ = 0;
  int64_t spilled_key_count_ = 0;

  // The current or most recent refill scan.
  uint64_t scan_id_ = 0;
  MessagePosition scan_start_;
  uint32_t scan_key_ = 0;  // The starved key for which it started.
};

}  // namespace subgate::durable
