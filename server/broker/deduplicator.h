// Detects messages that repeat the subject and id of a recent message.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/broker/broker.h"
#include "server/broker/duplicate_window.h"

namespace subgate {

// Thread-safe.
class Deduplicator {
 public:
  // The deduplication of one batch. If the batch has ids, this holds the deduplicator's mutex from
  // its construction until Unlock(). Two copies of a message therefore cannot both be the first,
  // and a first copy reaches the store before any barrier that waits for it.
  class Transaction {
   public:
    // Maps the result of MessageStore::Store() to the result of the publish.
    using StoreResultHandler = std::function<absl::Status(absl::Status)>;

    // Marks the duplicates in `outcomes`, and whether their first copy is stored.
    Transaction(Deduplicator& deduplicator, const Batch& batch, std::span<MessageOutcome> outcomes);

    size_t duplicate_count() const { return duplicate_count_; }
    // True if a first copy may not be persisted yet, so the batch must pass through the store.
    bool needs_barrier() const { return needs_barrier_; }
    // Remembers the ids of the messages that have a receiver. Returns the concatenated fingerprints
    // of the stored ones.
    std::string RecordIds(std::span<MessageOutcome> outcomes);
    // Call this if the batch goes to the store. If the write fails, the handler removes its ids.
    StoreResultHandler BeginStore(const std::string& fingerprints);
    void Unlock() { lock_ = {}; }

   private:
    Deduplicator& deduplicator_;
    std::vector<uint32_t> message_indexes_;  // Of the messages that have ids.
    std::vector<Fingerprint> ids_;
    std::unique_lock<std::mutex> lock_;
    size_t duplicate_count_ = 0;
    bool needs_barrier_ = false;
  };

  Deduplicator(absl::Duration lifetime, size_t capacity, const Environment& environment);

  // Adds fingerprints that were stored before a restart. Call it in the order of `store_time`.
  void RestoreIds(absl::Time store_time, std::string_view fingerprints);

 private:
  absl::Status FinishStore(absl::Status status, std::string_view fingerprints, bool was_barrier,
                           uint64_t earlier_failure_count);
  void CollectMetrics(std::vector<prometheus::MetricFamily>& families);

  Clock& clock_;
  metrics::Counter& duplicate_messages_;
  // Guards the members below. They have no annotations, because the analysis cannot follow a lock
  // that a Transaction holds conditionally.
  std::mutex mutex_;
  DuplicateWindow window_;
  absl::Time last_restored_time_ = absl::InfinitePast();
  int64_t pending_batch_count_ = 0;  // Batches with fingerprints that are being stored.
  uint64_t failed_batch_count_ = 0;
  const ScopedHandle collector_;
};

}  // namespace subgate
