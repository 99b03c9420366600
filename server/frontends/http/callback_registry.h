// The set of callbacks, which are the hub's subscriptions and the webhooks. It stores their
// records, expires their leases, runs their DeliveryWorkers and publishes the $SUBGATE.websub
// events.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "server/frontends/http/content_cache.h"
#include "server/frontends/http/context.h"
#include "server/frontends/http/delivery_worker.h"
#include "server/frontends/http/health_replicator.h"
#include "server/frontends/http/records.h"

namespace subgate::websub {

// Used only on the event loop, where all its callbacks run too.
class CallbackRegistry {
 public:
  // The state of one callback. Only the registry modifies it.
  class Entry {
   public:
    explicit Entry(const Context& context) : timer_(context) {}

    // Null while the callback is only reserved.
    const CallbackRecord* record() const { return record_ ? &*record_ : nullptr; }
    Health GetHealth() const;

   private:
    friend class CallbackRegistry;

    std::optional<CallbackRecord> record_;
    bool is_active_ = false;                  // Its lease has not expired.
    std::unique_ptr<DeliveryWorker> worker_;  // Set while it is active, on the leader.
    int reservation_count_ = 0;
    // Its charge against max_subscriptions, for the record's owner and those of the reservations.
    std::map<std::string, ScopedHandle> quota_by_owner_;
    OneShotTimer timer_;  // For the end of the lease, the grace period or the reservation.
  };
  using Entries = std::map<std::string, Entry>;  // By id.
  using RecordPredicate = std::function<bool(const CallbackRecord&)>;

  CallbackRegistry(Context& context, LeadershipMonitor& leadership, ContentCache& content_cache,
                   const RecordStore::Records& stored_records);

  // Checks the limits and creates the durable subscription of `record`, so that no message is lost
  // between the verification and Put(). If `done` receives OK, the caller must call Release().
  void Reserve(const CallbackRecord& record, StatusCallback done);
  void Release(const std::string& id);

  // Adds or renews a reserved callback. It takes effect immediately, and `done` runs once it is
  // stored. If the secret changes, the previous one stays in use for `Options::secret_overlap`.
  void Put(CallbackRecord record, StatusCallback done);
  // Ends the callback `id` and deletes its backlog, if its record satisfies `predicate`. The stored
  // record is tested atomically with the deletion, since another gateway may have renewed it.
  // `predicate` also runs on another thread. `done` may be empty.
  void RemoveIf(const std::string& id, RecordPredicate predicate, const std::string& reason,
                StatusCallback done);

  // Sends `hub.mode=denied` to the callback of `record`, unless it is a webhook.
  void SendDenial(const CallbackRecord& record, const std::string& reason);

  // Returns null if `id` has no record on this gateway.
  const CallbackRecord* Find(const std::string& id) const;
  // Refreshes the record `id`, and reports whether any gateway has a record or reservation for it.
  void CheckExists(const std::string& id, std::function<void(bool exists)> done);
  bool HasDeliveriesInFlight() const;
  const Entries& entries() const { return entries_; }
  RecordStore& record_store() { return record_store_; }

 private:
  // Applies a record that is already stored, or its deletion.
  void ApplyStoredRecord(const std::string& id, const std::optional<std::string>& encoded);
  void SetRecord(Entry& entry, CallbackRecord record);
  // Discards the record in memory. Returns true if the entry remains because it has reservations.
  bool DiscardRecord(const std::string& id, const std::string& reason);
  // Removes the callback, unless another gateway has renewed it meanwhile.
  void RemoveUnlessRenewed(const std::string& id);

  absl::Status ChargeQuota(Entry& entry, const std::string& owner, QuotaCheck check);
  static void ReleaseUnusedQuota(Entry& entry);
  absl::Status CheckPermissions(const CallbackRecord& record) const;
  // Ends the leases of the subscribers that may no longer read their subjects.
  void EnforcePermissions();

  void HandleLeadershipChange();
  // Calls Activate() or Expire(), according to the record's expiry.
  void ApplyLease(const std::string& id, Entry& entry);
  void Activate(const std::string& id, Entry& entry);
  void Deactivate(const std::string& id, Entry& entry, const std::string& reason);
  // Deactivates the callback, and removes it at the end of the grace period.
  void Expire(const std::string& id, Entry& entry, const std::string& reason);
  void PublishEvent(const char* event_name, const CallbackRecord& record,
                    const std::string& reason);

  // Deletes the durable subscriptions that a crash left without a record.
  void SweepOrphanedDurables();
  void ScheduleDurableDeletion(const std::string& id);

  Context& context_;
  const LeadershipMonitor& leadership_;
  DeliveryWorker::SharedState worker_state_;
  RecordStore record_store_;
  Entries entries_;
  std::map<std::string, int> worker_count_by_pattern_;
  std::set<std::string> orphan_candidates_;  // The durables without a record at the last sweep.
  OneShotTimer sweep_timer_;
  WeakCallbackFactory weak_factory_;
  ScopedHandle permission_listener_;
};

// Returns a GET of `callback_url`, a valid URL, with `fields` appended to its query.
http::ClientRequest MakeCallbackQuery(const std::string& callback_url, const http::Form& fields);

}  // namespace subgate::websub
