#include "server/router/pending_requests.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "server/router/pattern_memory.h"
#include "server/util/check.h"
#include "server/util/random.h"
#include "wire/text.h"

namespace subgate::router {
namespace {

using wire::Reason;

// Keeps expire_time in a Timestamp's range.
constexpr absl::Duration kMaxTimeout = absl::Hours(24 * 365);
// The size of a slot, including its share of the vectors' unused capacity.
constexpr size_t kSlotBytes = 128;

}  // namespace

absl::Status MakeNoRespondersError(std::string_view subject) {
  return wire::Error(Reason::kNoResponders,
                     absl::StrCat("no responder is subscribed to ",
                                  subject.empty() ? "that subject" : wire::Quote(subject),
                                  "; check the subject, or start a responder"));
}

PendingRequests::PendingRequests(uint64_t id, ReplyHandler handler,
                                 std::shared_ptr<SubscriberRegistry> registry,
                                 std::shared_ptr<Watchdog> watchdog)
    : id_(id),
      handler_(std::move(handler)),
      registry_(std::move(registry)),
      watchdog_(std::move(watchdog)),
      environment_(registry_->environment()),
      metrics_(registry_->metrics()) {}

Flow PendingRequests::Send(const Batch& requests, std::span<const RequestOptions> options,
                           PublisherState* publisher, std::function<void()> resume) {
  if (const ClusterRelay* const relay = registry_->relay()) {
    return SendViaRelay(*relay, requests, options, publisher, std::move(resume));
  }
  const absl::Time now = environment_.clock.Now();
  std::vector<MessageOutcome> outcomes(requests.size());
  std::vector<Reply> unrouted;
  absl::Status rejection;
  PreparedRequests prepared;
  std::optional<DeliveryPlan> plan;
  {
    const Lock lock(mutex_);
    rejection = ReserveSlots(requests.size());
    if (rejection.ok()) {
      prepared = PrepareRequests(requests, options, now);
      plan.emplace(registry_->table(), prepared.batch,
                   DeliveryPlan::Options{.expires = prepared.first_expiry}, now, outcomes);
      rejection = watchdog_->Admit(requests, *plan, publisher);
      for (size_t i = 0; i < requests.size(); ++i) {
        if (rejection.ok() && outcomes[i].receivers > 0) continue;
        CloseSlot(prepared.slots[i], now);
        const bool repeat = requests.entry(i).same_subject && !unrouted.empty();
        unrouted.push_back(
            {.tag = options[i].tag,
             .error = repeat ? unrouted.back().error : MakeNoRespondersError(requests.subject(i))});
      }
      for (const auto& [index, member] : plan->assignments()) {
        Slot& slot = slots_[prepared.slots[index]];
        if (slot.secret == 0) continue;
        member->request_load().RecordRequest();
        slot.members.push_back(member->shared_from_this());
      }
    }
  }
  if (!rejection.ok()) {
    plan.reset();
    RejectAll(options, rejection);
    resume();
    return Flow::kContinue;
  }

  metrics_.received_messages.Add(static_cast<int64_t>(requests.size()));
  metrics_.received_bytes.Add(static_cast<int64_t>(requests.bytes().size()));
  Backpressure pressure = std::move(*plan).Commit(environment_.memory, publisher);
  watchdog_->CheckBudget();
  if (!unrouted.empty()) {
    metrics_.requests_unrouted.Add(static_cast<int64_t>(unrouted.size()));
    const Lock lock(handler_mutex_);
    handler_(unrouted);
  }
  if (!pressure.requires_pause()) {
    resume();
    return Flow::kContinue;
  }
  pressure.publisher = absl::StrCat("the requester of ", wire::Quote(requests.subject(0)));
  watchdog_->PausePublisher(pressure, BackpressureToken(std::move(resume)));
  return Flow::kPause;
}

Flow PendingRequests::SendViaRelay(const ClusterRelay& relay, const Batch& requests,
                                   std::span<const RequestOptions> options,
                                   PublisherState* publisher, std::function<void()> resume) {
  absl::Status rejection;
  PreparedRequests prepared;
  {
    const Lock lock(mutex_);
    rejection = ReserveSlots(requests.size());
    if (rejection.ok()) prepared = PrepareRequests(requests, options, environment_.clock.Now());
  }
  if (rejection.ok())
    return relay.send_requests(std::move(prepared.batch), publisher, std::move(resume));
  RejectAll(options, rejection);
  resume();
  return Flow::kContinue;
}

void PendingRequests::Fail(const Inbox& inbox, const absl::Status& error) {
  const Lock handler_lock(handler_mutex_);
  Reply reply = {.error = error};
  {
    const Lock lock(mutex_);
    if (!IsOpen(inbox) || slots_[inbox.slot()].answered) return;
    reply.tag = slots_[inbox.slot()].tag;
    CloseSlot(inbox.slot(), environment_.clock.Now());
  }
  const bool unrouted = wire::HasReason(error, Reason::kNoResponders);
  metrics::Counter& counter = unrouted ? metrics_.requests_unrouted : metrics_.requests_rejected;
  counter.Add();
  handler_({&reply, 1});
}

absl::Status PendingRequests::ReserveSlots(size_t count) {
  const size_t limit =
      std::min(environment_.limits.max_pending_requests, size_t{1} << Inbox::kSlotBits);
  if (slots_.size() - free_slots_.size() + count > limit) {
    return wire::Error(Reason::kLimitReached,
                       absl::StrCat("one stream may have ", limit,
                                    " requests pending; wait for replies before sending more"));
  }
  if (count <= free_slots_.size()) return absl::OkStatus();
  MemoryBudget& memory = registry_->request_memory();
  const size_t bytes = (count - free_slots_.size()) * kSlotBytes;
  if (memory.used() + bytes > memory.limit()) {
    return MakeTableFullError("pending requests", memory.limit(), "retry later");
  }
  memory.Charge(bytes);
  return absl::OkStatus();
}

void PendingRequests::ReleaseSlots() {
  SUBGATE_CHECK(free_slots_.size() == slots_.size());
  registry_->request_memory().Refund(slots_.size() * kSlotBytes);
  slots_ = std::vector<Slot>();
  free_slots_ = std::vector<uint32_t>();
}

void PendingRequests::RejectAll(std::span<const RequestOptions> options,
                                const absl::Status& error) {
  metrics_.requests_rejected.Add(static_cast<int64_t>(options.size()));
  const Lock lock(handler_mutex_);
  replies_.clear();
  for (const RequestOptions& request : options) {
    replies_.push_back({.tag = request.tag, .error = error});
  }
  handler_(replies_);
}

PendingRequests::PreparedRequests PendingRequests::PrepareRequests(
    const Batch& requests, std::span<const RequestOptions> options, absl::Time now) {
  const std::string_view prefix = registry_->inbox_prefix();
  const size_t address_size = prefix.size() + Inbox::kWordsSize;
  const size_t reply_to_size = wire::BytesFieldSize(address_size);
  const size_t max_growth = 1 + reply_to_size + wire::kMaxDurationFieldSize;
  Bytes records =
      Bytes::Allocate(requests.bytes().size() + requests.size() * max_growth, environment_.memory);
  std::vector<Batch::Entry> entries;
  entries.reserve(requests.size());
  PreparedRequests prepared;
  prepared.slots.reserve(requests.size());

  const absl::Time wall_time = environment_.clock.WallTime();
  char expiry_bytes[wire::kMaxDurationFieldSize];
  std::string_view expiry;
  char* cursor = records.mutable_data();
  for (size_t i = 0; i < requests.size(); ++i) {
    if (i == 0 || options[i].timeout != options[i - 1].timeout) {
      const absl::Duration timeout = std::min(options[i].timeout, kMaxTimeout);
      expiry = {expiry_bytes, wire::WriteDurationField(expiry_bytes, wire::kExpireTime,
                                                       wall_time + timeout - absl::UnixEpoch())};
      prepared.first_expiry = std::min(prepared.first_expiry, wall_time + timeout);
      ScheduleExpiry(now + timeout);
    }
    const uint32_t slot = prepared.slots.emplace_back(OpenSlot(options[i], now));

    // A protobuf parser keeps the last reply_to, so the requester's own need not be removed.
    const std::string_view message = requests.message(i);
    char* const start = cursor;
    cursor = wire::WriteBytesPrefix(cursor, wire::kRecordField,
                                    message.size() + reply_to_size + expiry.size());
    Batch::Entry entry = requests.entry(i);
    const uint32_t subject_offset = entry.subject_offset - entry.offset - entry.prefix_size;
    entry.offset = static_cast<uint32_t>(start - records.data());
    entry.prefix_size = static_cast<uint8_t>(cursor - start);
    entry.subject_offset = entry.offset + entry.prefix_size + subject_offset;
    cursor = wire::WriteBytesPrefix(wire::WriteRaw(cursor, message), wire::kReplyTo, address_size);
    cursor = wire::WriteRaw(Inbox(id_, slot, slots_[slot].secret).Write(cursor, prefix), expiry);
    entry.size = static_cast<uint32_t>(cursor - start);
    entries.push_back(entry);
  }
  records.Truncate(static_cast<size_t>(cursor - records.data()));
  prepared.batch = Batch(std::move(records), std::move(entries));
  return prepared;
}

uint32_t PendingRequests::OpenSlot(const RequestOptions& options, absl::Time now) {
  auto index = static_cast<uint32_t>(slots_.size());
  if (free_slots_.empty()) {
    slots_.emplace_back();
  } else {
    index = free_slots_.back();
    free_slots_.pop_back();
  }
  Slot& slot = slots_[index];
  slot.secret = GenerateSecureRandom() | 1;
  slot.tag = options.tag;
  slot.sent_at = now;
  slot.deadline = now + options.timeout;
  slot.replies_left = options.max_replies;
  slot.answered = false;
  return index;
}

bool PendingRequests::IsOpen(const Inbox& inbox) const {
  return inbox.slot() < slots_.size() && inbox.secret() != 0 &&
         slots_[inbox.slot()].secret == inbox.secret();
}

void PendingRequests::CloseSlot(uint32_t index, absl::Time now) {
  Slot& slot = slots_[index];
  SUBGATE_DCHECK(slot.secret != 0);
  for (const auto& member : slot.members) member->request_load().RecordMiss(now);
  slot.members.clear();
  slot.secret = 0;
  free_slots_.push_back(index);
}

bool PendingRequests::IsPending(const Inbox& inbox) const {
  const Lock lock(mutex_);
  return IsOpen(inbox);
}

void PendingRequests::Deliver(const Batch& batch, std::span<const AddressedReply> addressed_replies,
                              std::span<MessageOutcome> outcomes) {
  const absl::Time now = environment_.clock.Now();
  const Lock handler_lock(handler_mutex_);
  replies_.clear();
  {
    // AddRequestCounter that were sent together mostly come back together, and are timed as one.
    absl::Time sent_at = now;
    int64_t timed = 0;
    int64_t answered = 0;
    const Lock lock(mutex_);
    for (const auto& [index, inbox] : addressed_replies) {
      if (!IsOpen(inbox)) continue;
      Slot& slot = slots_[inbox.slot()];
      outcomes[index].receivers = 1;
      if (slot.replies_left > 0) --slot.replies_left;
      Reply& reply = replies_.emplace_back();
      reply.tag = slot.tag;
      reply.message = batch.message(index);
      reply.more = slot.replies_left != 0;
      if (batch.entry(index).has_error) {
        reply.error =
            wire::WithReason(batch.GetView(index).error(), GetReasonName(Reason::kResponderError));
      }
      if (!std::exchange(slot.answered, true)) {
        for (const auto& member : slot.members) member->request_load().RecordReply();
        slot.members.clear();
        if (slot.sent_at != sent_at && timed > 0) {
          metrics_.request_duration.Observe(now - sent_at, std::exchange(timed, 0));
        }
        sent_at = slot.sent_at;
        ++timed;
        if (reply.error.ok()) {
          ++answered;
        } else {
          metrics_.requests_failed.Add();
        }
      }
      if (!reply.more) CloseSlot(inbox.slot(), now);
    }
    metrics_.request_duration.Observe(now - sent_at, timed);
    metrics_.requests_answered.Add(answered);
  }
  if (!replies_.empty()) handler_(replies_);
}

void PendingRequests::ScheduleExpiry(absl::Time when) {
  if (when >= timer_.when) return;
  if (timer_.id != 0) environment_.clock.Cancel(timer_);
  timer_ = environment_.clock.At(when, [weak = weak_from_this()] {
    if (const std::shared_ptr<PendingRequests> self = weak.lock()) self->ExpireRequests();
  });
}

void PendingRequests::ExpireRequests() {
  const absl::Time now = environment_.clock.Now();
  const Lock handler_lock(handler_mutex_);
  replies_.clear();
  {
    const Lock lock(mutex_);
    absl::Time next = absl::InfiniteFuture();
    for (uint32_t index = 0; index < slots_.size(); ++index) {
      const Slot& slot = slots_[index];
      if (slot.secret == 0) continue;
      if (slot.deadline > now) {
        next = std::min(next, slot.deadline);
        continue;
      }
      Reply& reply = replies_.emplace_back();
      reply.tag = slot.tag;
      if (!slot.answered) {
        metrics_.requests_timed_out.Add();
        reply.error =
            wire::Error(Reason::kRequestTimeout,
                        absl::StrCat("no reply arrived within ",
                                     absl::FormatDuration(absl::Ceil(slot.deadline - slot.sent_at,
                                                                     absl::Milliseconds(1))),
                                     "; increase the timeout, or check the responder"));
      }
      CloseSlot(index, now);
    }
    if (free_slots_.size() == slots_.size()) ReleaseSlots();
    timer_ = {.when = absl::InfiniteFuture()};
    // The interval between sweeps grows with the number of slots, which bounds their CPU share.
    ScheduleExpiry(
        std::max(next, now + static_cast<int64_t>(slots_.size()) * absl::Nanoseconds(200)));
  }
  if (!replies_.empty()) handler_(replies_);
}

void PendingRequests::Abandon() {
  const absl::Time now = environment_.clock.Now();
  const Lock lock(mutex_);
  for (uint32_t index = 0; index < slots_.size(); ++index) {
    const Slot& slot = slots_[index];
    if (slot.secret == 0) continue;
    // The client's deadline equals the slot's, but it often cancels the call slightly earlier.
    const bool timed_out = slot.deadline - now < absl::Milliseconds(50);
    metrics::Counter& counter =
        timed_out ? metrics_.requests_timed_out : metrics_.requests_abandoned;
    if (!slot.answered) counter.Add();
    CloseSlot(index, now);
  }
  ReleaseSlots();
  environment_.clock.Cancel(timer_);
}

}  // namespace subgate::router
