// The DurableStorage on RocksDB. It owns the delivery state machine and the database.
//
// Callers' threads modify only memory and add to the WorkQueue. The storage thread alone uses the
// database, and never while it holds the engine lock, so it reads what it last committed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "server/backends/embedded/block_cache.h"
#include "server/backends/embedded/block_manager.h"
#include "server/backends/embedded/database.h"
#include "server/backends/embedded/deduplication_log.h"
#include "server/backends/embedded/work_queue.h"
#include "server/durable/engine_context.h"
#include "server/util/rate_limited_log.h"

namespace subgate::embedded {

// The maximum number of rows that one step of a job processes.
constexpr size_t kMaxRowsPerStep = 512;

// What the storage thread remembers about the rows of one durable.
struct RowHints {
  // No row of that kind has a lower number. Scans start here, which skips RocksDB's tombstones.
  uint64_t backlog_floor = 0;
  uint64_t retained_floor = 0;
  uint64_t dead_letter_floor = 0;
  // True if the first backlog row may have changed since its publish time was read.
  bool oldest_publish_time_is_stale = true;
  // No retained row was published before this.
  absl::Time oldest_retained_time = absl::InfinitePast();
  RateLimitedLog drop_log{absl::Minutes(1)};
};

class EmbeddedStorage final : public durable::DurableStorage {
 public:
  // Opens the database and loads the durables. It reads two rows for each, and no backlog row.
  static absl::StatusOr<std::unique_ptr<EmbeddedStorage>> Open(Location location,
                                                               const BackendOptions& options,
                                                               const Environment& environment);
  EmbeddedStorage(std::unique_ptr<Database> database, const BackendOptions& options,
                  const Environment& environment);

  void Schedule(StorageTask task, DurablePtr durable) override SUBGATE_ENGINE_LOCKED;
  std::shared_ptr<const durable::MessageBlock> FindBlock(uint64_t block) override
      SUBGATE_ENGINE_LOCKED;
  void RunAfterSave(SaveCallback done) override SUBGATE_ENGINE_LOCKED;
  void AcknowledgeUnloaded(durable::AckIdsByDurable ack_ids,
                           SaveCallback done) override SUBGATE_ENGINE_LOCKED;
  absl::Status CheckAvailable() const override SUBGATE_ENGINE_LOCKED;
  absl::Status CheckWritable() const override SUBGATE_ENGINE_LOCKED;

  durable::EngineState& state() { return *state_; }
  durable::EngineContext& engine() { return engine_; }
  WorkQueue& queue() { return queue_; }
  BlockCache& block_cache() SUBGATE_ENGINE_LOCKED { return block_cache_; }
  void set_free_space_status(absl::Status status) SUBGATE_ENGINE_LOCKED {
    free_space_status_ = std::move(status);
  }
  // Adds a job that removes the rows of a deleted durable.
  void ScheduleRowRemoval(DurablePtr durable) SUBGATE_ENGINE_LOCKED;

  // ----- The storage thread only. These need no lock. -----

  Database& database() { return *database_; }
  BlockManager& block_manager() { return block_manager_; }
  DeduplicationLog& deduplication_log() { return deduplication_log_; }
  uint64_t next_sequence() const { return next_sequence_; }
  void set_next_sequence(uint64_t sequence) { next_sequence_ = sequence; }
  // The reference is valid until EraseRowHints().
  RowHints& GetRowHints(const Durable& durable) { return row_hints_[durable.id()]; }
  void EraseRowHints(const Durable& durable) { row_hints_.erase(durable.id()); }

 private:
  absl::Status LoadDurables();

  const std::shared_ptr<durable::EngineState> state_;
  durable::EngineContext engine_;
  WorkQueue queue_;
  BlockCache block_cache_ SUBGATE_ENGINE_GUARDED;
  absl::Status free_space_status_ SUBGATE_ENGINE_GUARDED;

  const std::unique_ptr<Database> database_;
  BlockManager block_manager_;
  DeduplicationLog deduplication_log_;
  uint64_t next_sequence_ = 1;
  absl::node_hash_map<uint32_t, RowHints> row_hints_;  // By durable id.
};

}  // namespace subgate::embedded
