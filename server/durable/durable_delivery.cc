// The consumer side of Durable: deliveries, responses, timeouts and disconnects.
#include <algorithm>
#include <string>
#include <utility>

#include "server/durable/durable.h"
#include "server/util/backoff.h"
#include "server/util/check.h"
#include "wire/text.h"

namespace subgate::durable {
namespace {

// Responses to other messages extend a delivery's deadline to at most this many times `ack_wait`.
constexpr int kMaxAckWaitFactor = 5;
constexpr size_t kMaxReasonBytes = 1024;

// Returns `reason` as valid UTF-8 of limited size, because it is sent in protobuf strings.
std::string SanitizeReason(std::string_view reason) {
  if (!wire::IsUtf8(reason)) return wire::Quote(reason);
  size_t size = std::min(reason.size(), kMaxReasonBytes);
  // Do not cut before a continuation byte.
  while (size < reason.size() && (reason[size] & 0xc0) == 0x80) --size;
  return std::string(reason.substr(0, size));
}

// An isolated message is delivered only to a consumer that has nothing in flight. No later message
// overtakes it, so a busy consumer eventually qualifies.
bool CanReceive(const Consumer& consumer, const Slot& slot) {
  return !slot.isolated || consumer.in_flight_count() == 0;
}

}  // namespace

std::shared_ptr<Consumer> Durable::Attach(Waker waker, int max_in_flight) {
  do {
    last_consumer_id_ = (last_consumer_id_ + 1) & AckId::kConsumerMask;
  } while (consumers_.contains(last_consumer_id_));
  auto consumer = std::make_shared<Consumer>(last_consumer_id_, std::move(waker), max_in_flight);
  consumers_[consumer->id()] = consumer.get();
  return consumer;
}

void Durable::Detach(Consumer& consumer) {
  consumer.set_needs_wake(false);
  consumer.LeaveQueue(idle_consumers_);
  consumers_.erase(consumer.id());
  if (consumer.in_flight_count() > 0) {
    const absl::Time now = state_.clock().Now();
    // Any of its messages may have crashed the consumer. All are isolated, and one is charged only
    // if there was no other.
    const bool stream_broke =
        !state_.draining() && !consumer.leaving() && consumer.end_status().ok();
    const bool charge = stream_broke && consumer.in_flight_count() == 1;
    window_.ForEachInFlight([&](SlotRef message) SUBGATE_ENGINE_LOCKED {
      if (message.slot->consumer != &consumer) return;
      if (stream_broke) SetIsolated(message, true);
      if (!charge) return Requeue(message, now, now);
      Failure failure{.reason = "its consumer's stream broke", .accepts_late_ack = true};
      if (message.slot->failures == 0) failure.delay = absl::ZeroDuration();
      ChargeAttempt(message, failure, now);
    });
  }
  SUBGATE_CHECK(consumer.in_flight_count() == 0);
  if (consumers_.empty()) UnloadBacklog();
}

SlotRef Durable::FindNextMessage(absl::Time now) {
  if (state_.draining()) return {};
  // A consumer that sets `max_in_flight` may respond to nothing until it has more messages.
  const bool strict_order =
      consumers_.size() == 1 && consumers_.begin()->second->has_adaptive_limit();
  return window_.FindNext(strict_order, now);
}

void Durable::Dequeue(Consumer& consumer, size_t max_bytes, DeliveryBuilder& delivery) {
  const absl::Time now = state_.clock().Now();
  consumer.LeaveQueue(idle_consumers_);
  last_in_flight_limit_ = consumer.GetInFlightLimit(now);
  int64_t capacity = consumer.GetCapacity(now);
  const Segment* current_segment = nullptr;
  SlotRef next = FindNextMessage(now);
  while (next && capacity > 0 && CanReceive(consumer, *next.slot) &&
         delivery.HasSpaceFor(next.slot->size, max_bytes)) {
    if (next.segment != current_segment) {
      std::shared_ptr<const MessageBlock> block = FindBlock(next.segment->block);
      if (block == nullptr) break;
      current_segment = next.segment;
      delivery.StartBlock(std::move(block), current_segment->publish_time);
      window_.SetTimer(*next.segment, now + config().ack_wait);
    }
    AssignToConsumer(next, consumer, now);
    const Slot& slot = *next.slot;
    delivery.AddMessage(
        {token(), current_segment->block, slot.index, consumer.id(), slot.delivery_count},
        slot.failures + 1);
    capacity = slot.isolated ? 0 : capacity - 1;
    next = FindNextMessage(now);
  }

  consumer.set_needs_wake(delivery.empty());
  if (!delivery.empty()) {
    pinned_block_ = nullptr;
  } else if (capacity > 0) {
    consumer.JoinQueue(idle_consumers_);
  }
  // The prefetch runs while this delivery is written. It also wakes other consumers for `next`.
  const bool needs_block = next && next.segment != current_segment && capacity > 0;
  if (needs_block || (next && !idle_consumers_.empty()) || NeedsScan()) {
    ScheduleTask(StorageTask::kPrefetch);
  }
  ArmTimer();
}

std::shared_ptr<const MessageBlock> Durable::FindBlock(uint64_t block) {
  if (pinned_block_ != nullptr && pinned_block_number_ == block) return pinned_block_;
  return storage_.FindBlock(block);
}

void Durable::AssignToConsumer(SlotRef message, Consumer& consumer, absl::Time now) {
  Slot& slot = *message.slot;
  window_.SetState(message, Slot::State::kInFlight);
  ++counters_->delivered;
  if (slot.failures > 0 || slot.delivery_count > 0 || slot.isolated) ++counters_->redelivered;
  slot.delivery_count = (slot.delivery_count + 1) & AckId::kDeliveryMask;
  slot.extended = false;
  slot.time = now;
  slot.consumer = &consumer;
  consumer.AddInFlight(slot.isolated);
  ++in_flight_count_;
}

void Durable::RemoveFromConsumer(SlotRef message) {
  Consumer* consumer = message.slot->consumer;
  if (consumer == nullptr) return;
  message.slot->consumer = nullptr;
  consumer->RemoveInFlight();
  --in_flight_count_;
  if (consumer->needs_wake()) consumer->JoinQueue(idle_consumers_);
}

AckResult Durable::ApplyAckChange(const AckId& id, const AckChange& change, absl::Time now) {
  using Action = AckChange::Action;
  if (change.action == Action::kLeave) {
    const auto entry = consumers_.find(id.consumer);
    if (entry != consumers_.end()) entry->second->BeginLeaving();
    return AckResult::kApplied;
  }
  const SlotRef message = window_.FindMessage(id.position());
  Consumer* consumer = message ? message.slot->consumer : nullptr;
  const bool is_current_delivery = consumer != nullptr && consumer->id() == id.consumer &&
                                   message.slot->delivery_count == id.delivery;
  if (change.action == Action::kAck) {
    if (!message) {
      const bool may_be_stored =
          counts_.dead_letter_count > 0 || window_.MayBeUnloaded(id.position());
      return may_be_stored ? AckResult::kUnloaded : AckResult::kApplied;
    }
    if (is_current_delivery) consumer->RecordResponse(now, /*finished=*/true);
    RemoveFromBacklog(message, Confirmation::Outcome::kAcknowledged);
    return AckResult::kApplied;
  }
  if (!is_current_delivery) return AckResult::kStale;

  if (change.action == Action::kExtend) {
    message.slot->extended = true;
    message.slot->time = now + change.delay.value_or(config().ack_wait);
    window_.SetTimer(*message.segment, message.slot->time);
  } else if (change.action == Action::kRelease) {
    Requeue(message, now + change.delay.value_or(absl::ZeroDuration()), now);
  } else if (change.action == Action::kNack) {
    consumer->RecordResponse(now, /*finished=*/false);
    SetIsolated(message, false);
    ChargeAttempt(message,
                  {.reason = change.reason.empty() ? "its consumer sent a nack" : change.reason,
                   .delay = change.delay},
                  now);
  } else {
    consumer->RecordResponse(now, /*finished=*/true);
    message.slot->failures += 1 + change.released_attempt_count;
    MoveToDeadLetters(
        message, {.reason = change.reason.empty() ? "its consumer rejected it" : change.reason});
  }
  return AckResult::kApplied;
}

void Durable::SetIsolated(SlotRef message, bool isolated) {
  if (message.slot->isolated == isolated) return;
  message.slot->isolated = isolated;
  window_.MarkUnsaved(*message.segment);
}

void Durable::Requeue(SlotRef message, absl::Time delivery_time, absl::Time now) {
  RemoveFromConsumer(message);
  if (delivery_time <= now) {
    // Another thread's `now` can be slightly earlier than this one.
    message.slot->time = absl::InfinitePast();
    window_.SetState(message, Slot::State::kReady);
    return;
  }
  message.slot->time = delivery_time;
  window_.SetState(message, Slot::State::kDelayed);
  window_.SetTimer(*message.segment, delivery_time);
  window_.MarkUnsaved(*message.segment);
}

void Durable::ChargeAttempt(SlotRef message, const Failure& failure, absl::Time now) {
  ++message.slot->failures;
  if (std::cmp_greater_equal(message.slot->failures, config().max_attempts)) {
    MoveToDeadLetters(message, failure);
    return;
  }
  window_.MarkUnsaved(*message.segment);
  const absl::Duration delay = failure.delay
                                   ? *failure.delay
                                   : ComputeBackoff(static_cast<int>(message.slot->failures),
                                                    config().min_backoff, config().max_backoff);
  Requeue(message, now + delay, now);
}

void Durable::MoveToDeadLetters(SlotRef message, const Failure& failure) {
  const Slot& slot = *message.slot;
  pending_dead_letters_.push_back(
      {message.position().sequence(),
       {.message = {slot.index, slot.size, slot.key_hash, slot.failures},
        .publish_time = message.segment->publish_time,
        .dead_time = state_.clock().WallTime(),
        .accepts_late_ack = failure.accepts_late_ack,
        .reason = SanitizeReason(failure.reason)}});
  ++counts_.dead_letter_count;
  counts_.dead_letter_bytes += slot.size;
  RemoveFromBacklog(message, Confirmation::Outcome::kDeadLettered,
                    pending_dead_letters_.back().row.reason);
}

void Durable::RemoveFromBacklog(SlotRef message, Confirmation::Outcome outcome,
                                std::string_view reason) {
  RemoveFromConsumer(message);
  window_.SetState(message, Slot::State::kDone);
  --counts_.backlog_count;
  counts_.backlog_bytes -= message.slot->size;
  if (outcome == Confirmation::Outcome::kAcknowledged) {
    ++counters_->acknowledged;
  } else if (outcome == Confirmation::Outcome::kDeadLettered) {
    ++counters_->dead_lettered;
  } else {
    ++counters_->dropped;
  }
  confirmations_.RecordOutcome({id_, message.position().sequence()}, outcome, reason);
}

// Requeues the in-flight messages without charging them, and frees the window.
void Durable::UnloadBacklog() {
  if (in_flight_count_ > 0) {
    window_.ForEachInFlight([this](SlotRef message) SUBGATE_ENGINE_LOCKED {
      Requeue(message, absl::InfinitePast(), absl::InfinitePast());
    });
  }
  SUBGATE_CHECK(in_flight_count_ == 0);
  window_.Unload();
  pinned_block_ = nullptr;
}

void Durable::PostponeInFlight(absl::Time now) {
  if (in_flight_count_ == 0) return;
  window_.ForEachInFlight([&](SlotRef message) SUBGATE_ENGINE_LOCKED {
    Requeue(message, ComputeDeadline(*message.slot), now);
  });
}

// Returns when a delayed message becomes ready, or an in-flight message times out.
absl::Time Durable::ComputeDeadline(const Slot& slot) const {
  if (slot.state == Slot::State::kDelayed || slot.extended) return slot.time;
  const absl::Duration ack_wait = config().ack_wait;
  const absl::Time start = std::max(slot.time, slot.consumer->last_response_time());
  return std::min(start + ack_wait, slot.time + kMaxAckWaitFactor * ack_wait);
}

void Durable::ArmTimer() {
  const absl::Time time = window_.next_timer();
  if (time >= timer_.when) return;
  state_.clock().Cancel(timer_);
  timer_ = state_.RunAt(time, [weak_durable = weak_from_this(), time]() SUBGATE_ENGINE_LOCKED {
    const DurablePtr durable = weak_durable.lock();
    // Cancel() does not stop a task that is already waiting for the lock.
    if (durable != nullptr && durable->timer_.when == time) durable->HandleTimer();
  });
}

void Durable::HandleTimer() {
  const absl::Time now = state_.clock().Now();
  timer_ = {.when = absl::InfiniteFuture()};
  while (window_.next_timer() <= now) {
    Segment& segment = window_.PopTimer();
    for (Slot& slot : segment.slots) {
      if (slot.state != Slot::State::kInFlight && slot.state != Slot::State::kDelayed) continue;
      const SlotRef message{&segment, &slot};
      const absl::Time deadline = ComputeDeadline(slot);
      if (deadline > now) {
        window_.SetTimer(segment, deadline);
      } else if (slot.state == Slot::State::kDelayed || state_.draining()) {
        Requeue(message, now, now);
      } else {
        // Its consumer is still attached, so the message did not crash it.
        SetIsolated(message, false);
        ChargeAttempt(message,
                      {.reason = "it was not acknowledged in time", .accepts_late_ack = true}, now);
      }
    }
  }
  Update(now);
}

// Wakes as many consumers as the ready messages can occupy.
void Durable::WakeIdleConsumers(absl::Time now) {
  if (idle_consumers_.empty()) return;
  const SlotRef next = FindNextMessage(now);
  if (!next) return;
  const std::shared_ptr<const MessageBlock> block = FindBlock(next.segment->block);
  if (block == nullptr) return ScheduleTask(StorageTask::kPrefetch);
  int64_t unassigned_count = window_.ready_count();
  auto entry = idle_consumers_.begin();
  while (unassigned_count > 0 && entry != idle_consumers_.end()) {
    Consumer& consumer = **entry;
    ++entry;
    if (!CanReceive(consumer, *next.slot)) continue;
    consumer.LeaveQueue(idle_consumers_);
    const int64_t capacity = consumer.GetCapacity(now);
    if (capacity <= 0) continue;
    unassigned_count -= next.slot->isolated ? 1 : capacity;
    pinned_block_number_ = next.segment->block;
    pinned_block_ = block;
    WakeConsumer(consumer);
  }
}

void Durable::WakeConsumer(Consumer& consumer) {
  consumer.set_needs_wake(false);
  state_.RunAfterUnlock([consumer = consumer.shared_from_this()] { consumer->Wake(); });
}

void Durable::EndConsumer(Consumer& consumer, const absl::Status& status) {
  if (!consumer.end_status().ok()) return;
  consumer.set_end_status(status);
  consumer.LeaveQueue(idle_consumers_);
  WakeConsumer(consumer);
}

void Durable::EndAllConsumers(const absl::Status& status) {
  for (const auto& [id, consumer] : consumers_) EndConsumer(*consumer, status);
  consumers_.clear();
  UnloadBacklog();
}

}  // namespace subgate::durable
