// The requests of one requester that are waiting for replies.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "server/router/inbox.h"
#include "server/router/subscriber_registry.h"
#include "server/router/watchdog.h"

namespace subgate::router {

// `subject` is empty if it is unknown.
absl::Status MakeNoRespondersError(std::string_view subject);

// Thread-safe, with one Send() at a time.
class PendingRequests : public std::enable_shared_from_this<PendingRequests> {
 public:
  // The index of a reply in its batch, and the address that it was sent to.
  struct AddressedReply {
    size_t index;
    Inbox inbox;
  };

  PendingRequests(uint64_t id, ReplyHandler handler, std::shared_ptr<SubscriberRegistry> registry,
                  std::shared_ptr<Watchdog> watchdog);

  uint64_t id() const { return id_; }

  // See Requester.
  Flow Send(const Batch& requests, std::span<const RequestOptions> options,
            PublisherState* publisher, std::function<void()> resume);
  bool IsPending(const Inbox& inbox) const;
  // Passes replies to the handler, and counts one receiver for each whose request is pending.
  void Deliver(const Batch& batch, std::span<const AddressedReply> addressed_replies,
               std::span<MessageOutcome> outcomes);
  // Fails a request, unless it has already received a reply.
  void Fail(const Inbox& inbox, const absl::Status& error);
  void Abandon();

 private:
  struct Slot {
    uint64_t secret = 0;  // 0 while the slot is free.
    int64_t tag = 0;
    absl::Time sent_at;
    absl::Time deadline;
    int32_t replies_left = 0;  // Negative: no limit.
    bool answered = false;
    absl::InlinedVector<std::shared_ptr<SubscriberQueue>, 1>
        members;  // The queue group members that received it.
  };
  // A batch of requests with their reply addresses and expiry.
  struct PreparedRequests {
    Batch batch;
    std::vector<uint32_t> slots;
    absl::Time first_expiry = absl::InfiniteFuture();
  };

  Flow SendViaRelay(const ClusterRelay& relay, const Batch& requests,
                    std::span<const RequestOptions> options, PublisherState* publisher,
                    std::function<void()> resume);
  // Fails if `count` more requests would exceed this requester's limit or the gateway's.
  absl::Status ReserveSlots(size_t count) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Frees the slots' memory. No slot may be in use.
  void ReleaseSlots() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  PreparedRequests PrepareRequests(const Batch& requests, std::span<const RequestOptions> options,
                                   absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint32_t OpenSlot(const RequestOptions& options, absl::Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsOpen(const Inbox& inbox) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Counts a missed reply against each member of the slot that has not replied.
  void CloseSlot(uint32_t index, absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ScheduleExpiry(absl::Time when) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ExpireRequests();
  void RejectAll(std::span<const RequestOptions> options, const absl::Status& error);

  const uint64_t id_;
  const ReplyHandler handler_;
  const std::shared_ptr<SubscriberRegistry> registry_;
  const std::shared_ptr<Watchdog> watchdog_;
  const Environment& environment_;
  LiveMetrics& metrics_;

  // Held from a slot's change to the handler's return, which keeps a request's replies in order.
  Mutex handler_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  std::vector<Reply> replies_ ABSL_GUARDED_BY(handler_mutex_);
  mutable Mutex mutex_;
  std::vector<Slot> slots_ ABSL_GUARDED_BY(mutex_);
  std::vector<uint32_t> free_slots_ ABSL_GUARDED_BY(mutex_);
  // One timer serves all slots.
  Clock::Timer timer_ ABSL_GUARDED_BY(mutex_) = {.when = absl::InfiniteFuture()};
};

}  // namespace subgate::router
