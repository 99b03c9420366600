// The in-memory form of a backlog row and its messages.
//
//             ┌──── it becomes the head ──── kWaiting ◄── refill ── kSpilled
//             ▼                                 ▲                      ▲
//   (load) kReady ───── its key is in use ──────┴──────────────────────┘
//          ▲ ▲  └──► kInFlight ──► kDone       (any state can change to kDone)
//          │ └─ no delay ─┘ │
//          └─── kDelayed ◄──┘
#pragma once

#include <cstdint>
#include <vector>

#include "absl/time/time.h"
#include "server/durable/records.h"

namespace subgate::durable {

class Consumer;

// One message. Change `state` only through DeliveryWindow::SetState().
struct Slot {
  enum class State : uint8_t { kReady, kDelayed, kInFlight, kWaiting, kSpilled, kDone };

  uint16_t index = 0;
  uint16_t delivery_count = 0;  // Since it was loaded, modulo AckId::kDeliveryMask + 1.
  State state = State::kDone;
  bool extended = false;  // True if its consumer has set the deadline with EXTEND.
  bool isolated = false;
  uint32_t size = 0;
  uint32_t key_hash = 0;
  uint32_t failures = 0;
  // In flight: the time of the delivery, or the deadline if `extended`. Otherwise: the earliest
  // time of the next delivery.
  absl::Time time = absl::InfinitePast();
  Consumer* consumer = nullptr;  // Set while it is in flight.
};

// One row. DeliveryWindow maintains all fields.
struct Segment {
  uint64_t block = 0;
  absl::Time publish_time;
  std::vector<Slot> slots;  // Sorted by index.
  int64_t loaded_bytes = 0;
  int64_t unsaved_byte_delta = 0;

  int32_t live_count = 0;      // The slots that are not kDone.
  int32_t weighted_count = 0;  // The slots that are kReady, kDelayed or kInFlight.
  int32_t ready_count = 0;
  int32_t spilled_count = 0;
  uint32_t first_ready = 0;  // No slot before this offset is kReady.

  // True if messages may be delivered from it. Otherwise it is in memory only to be modified.
  bool active = false;
  bool unsaved = false;
  // True if the stored row also has spilled messages that were evicted from `slots`.
  bool partial = false;
  // No slot has a deadline before this time.
  absl::Time timer = absl::InfiniteFuture();
};

// Valid until the window next loads, restores, saves or unloads messages.
struct SlotRef {
  Segment* segment = nullptr;
  Slot* slot = nullptr;

  explicit operator bool() const { return slot != nullptr; }
  MessagePosition position() const { return {segment->block, slot->index}; }
};

}  // namespace subgate::durable
