#include "server/backends/embedded/embedded_storage.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "server/backends/embedded/backlog_mutator.h"
#include "server/backends/embedded/rows.h"
#include "server/broker/fingerprint.h"

namespace subgate::embedded {
namespace {

// The database gets the rest of `store_memory_bytes`.
size_t GetBlockCacheBytes(const BackendOptions& options) { return options.store_memory_bytes / 5; }

}  // namespace

absl::StatusOr<std::unique_ptr<EmbeddedStorage>> EmbeddedStorage::Open(
    Location location, const BackendOptions& options, const Environment& environment) {
  auto database =
      Database::Open(std::move(location), options.store_memory_bytes - GetBlockCacheBytes(options));
  SUBGATE_RETURN_IF_ERROR(database.status());
  auto storage = std::make_unique<EmbeddedStorage>(*std::move(database), options, environment);
  SUBGATE_RETURN_IF_ERROR(storage->LoadDurables());
  return storage;
}

EmbeddedStorage::EmbeddedStorage(std::unique_ptr<Database> database, const BackendOptions& options,
                                 const Environment& environment)
    : state_(std::make_shared<durable::EngineState>(environment)),
      engine_(options, *state_, *this),
      queue_(*state_),
      block_cache_(GetBlockCacheBytes(options)),
      database_(std::move(database)),
      block_manager_(*database_),
      deduplication_log_(*database_, options.duplicate_window,
                         static_cast<int64_t>(options.max_duplicate_ids * sizeof(Fingerprint))) {}

absl::Status EmbeddedStorage::LoadDurables() {
  const auto totals_row = GetRow<TotalsRow>(*database_, EncodeRowKey(RowKind::kTotals, 0, 0));
  SUBGATE_RETURN_IF_ERROR(totals_row.status());
  const TotalsRow totals = totals_row->value_or(TotalsRow());
  next_sequence_ = totals.next_sequence;
  deduplication_log_.Load(totals.deduplication_log_end);
  SUBGATE_RETURN_IF_ERROR(block_manager_.Load(totals.block_bytes));
  {
    const EngineLock lock(*state_);
    engine_.catalog().set_next_id(totals.next_durable);
  }

  const auto load_durable = [this](uint64_t id, SettingsRow& settings) -> absl::StatusOr<bool> {
    const std::string counts_key = EncodeRowKey(RowKind::kCounts, 0, id);
    const auto counts = GetRow<CountsRow>(*database_, counts_key);
    SUBGATE_RETURN_IF_ERROR(counts.status());
    if (!counts->has_value()) return MakeBadRowError(*database_, counts_key);
    const EngineLock lock(*state_);
    DurablePtr durable = engine_.catalog().LoadDurable(id, settings, **counts);
    if (durable->deleted()) ScheduleRowRemoval(std::move(durable));
    return true;
  };
  return VisitRows<SettingsRow>(*database_, {RowKind::kSettings}, load_durable).status();
}

void EmbeddedStorage::Schedule(StorageTask task, DurablePtr durable) {
  queue_.AddTask(task, std::move(durable));
}

std::shared_ptr<const durable::MessageBlock> EmbeddedStorage::FindBlock(uint64_t block) {
  return block_cache_.Find(block);
}

void EmbeddedStorage::RunAfterSave(SaveCallback done) { queue_.AddSaveCallback(std::move(done)); }

void EmbeddedStorage::AcknowledgeUnloaded(durable::AckIdsByDurable ack_ids, SaveCallback done) {
  // Consecutive messages share a row, so a step can process more ids than rows.
  constexpr size_t kMaxIdsPerStep = 8 * kMaxRowsPerStep;
  Job::Step step = [this, remaining = std::move(ack_ids)]() mutable -> absl::StatusOr<bool> {
    auto& [durable, ids] = *remaining.begin();
    const size_t count = std::min(ids.size(), size_t{kMaxIdsPerStep});
    SUBGATE_RETURN_IF_ERROR(
        BacklogMutator(*this, *durable).AcknowledgeMessages(std::span(ids).last(count)));
    ids.resize(ids.size() - count);
    if (ids.empty()) remaining.erase(remaining.begin());
    return remaining.empty();
  };
  queue_.AddJob({.step = std::move(step), .done = std::move(done), .finish_before_stop = true});
}

absl::Status EmbeddedStorage::CheckAvailable() const { return queue_.failure(); }

absl::Status EmbeddedStorage::CheckWritable() const {
  return queue_.failure().ok() ? free_space_status_ : queue_.failure();
}

void EmbeddedStorage::ScheduleRowRemoval(DurablePtr durable) {
  queue_.AddJob({[this, durable = std::move(durable)] {
    return BacklogMutator(*this, *durable).RemoveAllRows();
  }});
}

}  // namespace subgate::embedded
