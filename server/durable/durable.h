// One durable subscription in memory. It decides which consumer receives which message, and what
// follows a response, a timeout or a disconnect. durable_delivery.cc implements the consumer side,
// and durable.cc the rest.
#pragma once

#include <bitset>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/durable/ack_id.h"
#include "server/durable/confirmation_tracker.h"
#include "server/durable/consumer.h"
#include "server/durable/delivery_builder.h"
#include "server/durable/delivery_window.h"
#include "server/durable/engine_state.h"
#include "server/durable/records.h"
#include "server/durable/storage.h"
#include "server/util/rate_limited_log.h"

namespace subgate::durable {

// The parts of the engine that every durable uses. They outlive it.
struct DurableDependencies {
  EngineState& state;
  DurableStorage& storage;
  ConfirmationTracker& confirmations;
};

enum class AckResult : uint8_t {
  kApplied,
  kStale,     // The ack id is not that of the message's current delivery.
  kUnloaded,  // An ack for a message that is not in memory, but may be in storage.
};

// After modifying a durable, call Update() before releasing the engine lock, unless the method's
// comment says otherwise.
class Durable : public std::enable_shared_from_this<Durable> {
 public:
  // `saved` is true if the durable was loaded from storage.
  Durable(uint32_t id, SettingsRow settings, const CountsRow& counts, bool saved,
          const DurableDependencies& dependencies) SUBGATE_ENGINE_LOCKED;

  // Reacts to all changes: schedules storage tasks, wakes consumers and sets the timer.
  void Update(absl::Time now) SUBGATE_ENGINE_LOCKED;

  // ----- Settings and statistics -----

  uint32_t id() const { return id_; }
  const std::string& name() const { return name_; }
  const DurableConfig& config() const SUBGATE_ENGINE_LOCKED { return settings_.config; }
  uint32_t token() const SUBGATE_ENGINE_LOCKED { return settings_.token; }
  bool deleted() const SUBGATE_ENGINE_LOCKED { return settings_.deleted; }
  bool saved() const SUBGATE_ENGINE_LOCKED { return saved_; }
  const CountsRow& counts() const SUBGATE_ENGINE_LOCKED { return counts_; }
  // All zero for a callback, which counts in EngineState::callback_counters().
  const DeliveryCounters& counters() const SUBGATE_ENGINE_LOCKED { return own_counters_; }
  // The result's `config` is not set.
  DurableInfo GetStatistics() const SUBGATE_ENGINE_LOCKED;
  DurableInfo GetInfo() const SUBGATE_ENGINE_LOCKED;

  // Call these three through the Catalog, which indexes the settings.
  void SetConfig(DurableConfig config) SUBGATE_ENGINE_LOCKED;
  void SetToken(uint32_t token) SUBGATE_ENGINE_LOCKED;
  void MarkDeleted() SUBGATE_ENGINE_LOCKED;

  // ----- Limits -----

  bool drops_oldest() const SUBGATE_ENGINE_LOCKED {
    return config().drop_oldest || config().callback;
  }
  // The size of its backlog and dead letters.
  int64_t stored_bytes() const SUBGATE_ENGINE_LOCKED {
    return counts_.backlog_bytes + counts_.dead_letter_bytes;
  }
  // What counts against `max_backlog_bytes`.
  int64_t used_bytes() const SUBGATE_ENGINE_LOCKED { return stored_bytes() + reserved_bytes_; }
  // Reserves capacity for a publish that is not stored yet, or releases it if `bytes` is negative.
  // Needs no Update().
  void ReserveBytes(int64_t bytes) SUBGATE_ENGINE_LOCKED;
  // Logs the first rejected publish, and later ones at most once a minute. Needs no Update().
  void LogRejection(const absl::Status& error) SUBGATE_ENGINE_LOCKED;

  // ----- Consumers -----

  std::shared_ptr<Consumer> Attach(Waker waker, int max_in_flight) SUBGATE_ENGINE_LOCKED;
  // Requeues the consumer's in-flight messages.
  void Detach(Consumer& consumer) SUBGATE_ENGINE_LOCKED;
  // Adds the consumer's next messages to `delivery`. Needs no Update(), and wakes no consumer.
  void Dequeue(Consumer& consumer, size_t max_bytes,
               DeliveryBuilder& delivery) SUBGATE_ENGINE_LOCKED;
  AckResult ApplyAckChange(const AckId& id, const AckChange& change,
                           absl::Time now) SUBGATE_ENGINE_LOCKED;
  void WakeConsumer(Consumer& consumer) SUBGATE_ENGINE_LOCKED;
  void EndConsumer(Consumer& consumer, const absl::Status& status) SUBGATE_ENGINE_LOCKED;
  void EndAllConsumers(const absl::Status& status) SUBGATE_ENGINE_LOCKED;
  // Requeues the in-flight messages without charging them, each delayed until its deadline.
  void PostponeInFlight(absl::Time now) SUBGATE_ENGINE_LOCKED;

  // ----- Storage: saving and prefetching -----

  // Allows `task` to be scheduled again.
  void ClearTask(StorageTask task) SUBGATE_ENGINE_LOCKED;
  // Needs no Update().
  DurableChanges TakeChanges(ClockSnapshot now) SUBGATE_ENGINE_LOCKED;
  void MarkSaved() SUBGATE_ENGINE_LOCKED { saved_ = true; }

  // A scan of the backlog rows. BeginScan() returns the first block to read, or nullopt if no row
  // is needed. Pass the rows to ScanRow() in order, until it returns false or the storage chooses
  // to stop. Then call EndScan(), with `reached_end` true if there were no more rows. The lock may
  // be released between these calls.
  std::optional<uint64_t> BeginScan() SUBGATE_ENGINE_LOCKED;
  bool ScanRow(uint64_t block, const BacklogRow& row, ClockSnapshot now) SUBGATE_ENGINE_LOCKED;
  void EndScan(bool reached_end) SUBGATE_ENGINE_LOCKED;
  // Ends the consumers after a read error, and discards the rows of the most recent scan, which
  // may have gaps.
  void HandleReadError(const absl::Status& error) SUBGATE_ENGINE_LOCKED;
  // Lists the blocks that the next deliveries need.
  std::vector<uint64_t> ListUpcomingBlocks(int64_t max_bytes,
                                           size_t max_blocks) const SUBGATE_ENGINE_LOCKED;

  // ----- Storage: new messages -----

  // Reports a new last row. If it returns true, the caller may pass that row to LoadAppendedRow()
  // under the same lock, which saves a scan.
  bool NotifyRowAppended(uint64_t block) SUBGATE_ENGINE_LOCKED;
  void LoadAppendedRow(uint64_t block, const BacklogRow& row,
                       ClockSnapshot now) SUBGATE_ENGINE_LOCKED;
  // Counts new messages. The storage has saved the new totals with them.
  void CountAppended(const CountsRow& added, absl::Time publish_time) SUBGATE_ENGINE_LOCKED;

  // ----- Storage: administration. Save these changes before the next scan. -----

  // Unloads the backlog and suspends delivery until the matching EndSeek().
  void BeginSeek() SUBGATE_ENGINE_LOCKED;
  void EndSeek() SUBGATE_ENGINE_LOCKED;

  // A row must be opened, under the same lock, before one of the next three methods modifies it.
  // TryOpenRow() fails unless the row is in memory. Read it then, and pass it to OpenRow().
  bool TryOpenRow(uint64_t block) SUBGATE_ENGINE_LOCKED;
  void OpenRow(uint64_t block, const BacklogRow& row, ClockSnapshot now) SUBGATE_ENGINE_LOCKED;
  // Returns false if the backlog does not have the message.
  bool AcknowledgeMessage(MessagePosition position) SUBGATE_ENGINE_LOCKED;
  // Adds `message` to the backlog with no failures, unless it is there already.
  void RestoreMessage(uint64_t block, const MessageMetadata& message) SUBGATE_ENGINE_LOCKED;
  // Drops the row's messages in order while stored_bytes() exceeds `max_stored_bytes`. Returns true
  // if the row is then empty.
  bool DropMessages(uint64_t block, int64_t max_stored_bytes) SUBGATE_ENGINE_LOCKED;

  // Adds `delta` to the counts, after the storage has changed dead letters or retained rows.
  void AdjustCounts(const CountsRow& delta) SUBGATE_ENGINE_LOCKED;
  void set_oldest_publish_time(absl::Time time) SUBGATE_ENGINE_LOCKED {
    oldest_publish_time_ = time;
  }

 private:
  // Why an attempt failed.
  struct Failure {
    std::string_view reason;
    bool accepts_late_ack = false;
    std::optional<absl::Duration> delay = {};  // The default is the backoff.
  };

  SlotRef FindNextMessage(absl::Time now) SUBGATE_ENGINE_LOCKED;
  std::shared_ptr<const MessageBlock> FindBlock(uint64_t block) SUBGATE_ENGINE_LOCKED;
  void AssignToConsumer(SlotRef message, Consumer& consumer, absl::Time now) SUBGATE_ENGINE_LOCKED;
  void RemoveFromConsumer(SlotRef message) SUBGATE_ENGINE_LOCKED;
  void Requeue(SlotRef message, absl::Time delivery_time, absl::Time now) SUBGATE_ENGINE_LOCKED;
  void ChargeAttempt(SlotRef message, const Failure& failure, absl::Time now) SUBGATE_ENGINE_LOCKED;
  void MoveToDeadLetters(SlotRef message, const Failure& failure) SUBGATE_ENGINE_LOCKED;
  void RemoveFromBacklog(SlotRef message, Confirmation::Outcome outcome,
                         std::string_view reason = {}) SUBGATE_ENGINE_LOCKED;
  void SetIsolated(SlotRef message, bool isolated) SUBGATE_ENGINE_LOCKED;
  void UnloadBacklog() SUBGATE_ENGINE_LOCKED;
  void WakeIdleConsumers(absl::Time now) SUBGATE_ENGINE_LOCKED;
  absl::Time ComputeDeadline(const Slot& slot) const SUBGATE_ENGINE_LOCKED;
  void ArmTimer() SUBGATE_ENGINE_LOCKED;
  void HandleTimer() SUBGATE_ENGINE_LOCKED;

  int64_t GetReadAhead() const SUBGATE_ENGINE_LOCKED;
  bool CanLoadRows() const SUBGATE_ENGINE_LOCKED;
  bool NeedsScan() const SUBGATE_ENGINE_LOCKED;
  void ScheduleTask(StorageTask task) SUBGATE_ENGINE_LOCKED;
  void UpdateEngineTotals() SUBGATE_ENGINE_LOCKED;
  void LogHighUsage() SUBGATE_ENGINE_LOCKED;

  const uint32_t id_;
  const std::string name_;
  EngineState& state_;
  DurableStorage& storage_;
  ConfirmationTracker& confirmations_;

  SettingsRow settings_ SUBGATE_ENGINE_GUARDED;
  CountsRow counts_ SUBGATE_ENGINE_GUARDED;
  int64_t reserved_bytes_ SUBGATE_ENGINE_GUARDED = 0;
  int64_t bytes_in_engine_totals_ SUBGATE_ENGINE_GUARDED = 0;
  absl::Time oldest_publish_time_ SUBGATE_ENGINE_GUARDED = absl::InfiniteFuture();
  DeliveryCounters own_counters_ SUBGATE_ENGINE_GUARDED;
  DeliveryCounters* counters_ SUBGATE_ENGINE_GUARDED;
  DeliveryWindow window_ SUBGATE_ENGINE_GUARDED;

  absl::flat_hash_map<uint32_t, Consumer*> consumers_ SUBGATE_ENGINE_GUARDED;  // By id.
  uint32_t last_consumer_id_ SUBGATE_ENGINE_GUARDED;
  // The consumers that need a wake-up and may have capacity, in the order in which they get one.
  ConsumerQueue idle_consumers_ SUBGATE_ENGINE_GUARDED;
  int64_t in_flight_count_ SUBGATE_ENGINE_GUARDED = 0;
  int64_t last_in_flight_limit_ SUBGATE_ENGINE_GUARDED = 0;  // Of the last consumer to dequeue.
  // The block that the woken consumers are about to read. This keeps it despite a cache eviction.
  uint64_t pinned_block_number_ SUBGATE_ENGINE_GUARDED = 0;
  std::shared_ptr<const MessageBlock> pinned_block_ SUBGATE_ENGINE_GUARDED;
  Clock::Timer timer_ SUBGATE_ENGINE_GUARDED = {.when = absl::InfiniteFuture()};

  bool saved_ SUBGATE_ENGINE_GUARDED;
  bool settings_unsaved_ SUBGATE_ENGINE_GUARDED = false;
  bool counts_unsaved_ SUBGATE_ENGINE_GUARDED = false;
  std::vector<PendingDeadLetter> pending_dead_letters_ SUBGATE_ENGINE_GUARDED;
  std::bitset<3> scheduled_tasks_ SUBGATE_ENGINE_GUARDED;  // Indexed by StorageTask.
  int seek_count_ SUBGATE_ENGINE_GUARDED = 0;              // The seeks in progress.
  // The current or most recent scan, which refills keys or else advances the cursor. It has covered
  // the blocks in [scan_begin_block_, scan_end_block_).
  bool scan_is_refill_ SUBGATE_ENGINE_GUARDED = false;
  uint64_t scan_begin_block_ SUBGATE_ENGINE_GUARDED = 0;
  uint64_t scan_end_block_ SUBGATE_ENGINE_GUARDED = 0;

  bool usage_is_high_ SUBGATE_ENGINE_GUARDED = false;
  RateLimitedLog usage_log_{absl::Minutes(1)};
  RateLimitedLog rejection_log_{absl::Minutes(1)};
};

}  // namespace subgate::durable
