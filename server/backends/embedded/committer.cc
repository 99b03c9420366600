#include "server/backends/embedded/committer.h"

#include <algorithm>
#include <string>
#include <utility>

#include "server/durable/delivery_builder.h"
#include "server/util/log.h"

namespace subgate::embedded {

Committer::Committer(EmbeddedStorage& storage, DurableEngine::EventPublisher publish_event)
    : storage_(storage),
      state_(storage.state()),
      database_(storage.database()),
      publish_event_(std::move(publish_event)),
      commit_seconds_(state_.environment().metrics.AddHistogram(
          "subgate_store_commit_seconds", "The duration of a commit, including its fsync.")) {}

absl::Status Committer::Commit() {
  if (last_commit_failed_) {
    // Reads do not see staged rows, so those must be written before new changes are based on them.
    const durable::ClockSnapshot now = state_.ReadClocks();
    PublishWriter no_publishes(storage_);
    SUBGATE_RETURN_IF_ERROR(StageDependentRows(now.wall));
    SUBGATE_RETURN_IF_ERROR(WriteToDatabase(no_publishes, now.monotonic));
  }

  durable::ClockSnapshot now;
  bool stopping = false;
  std::vector<SaveCallback> callbacks;
  std::vector<ChangedDurable> changed_durables;
  PublishWriter publishes(storage_);
  {
    const EngineLock lock(state_);
    now = state_.ReadClocks();
    stopping = state_.stopping();
    next_durable_id_ = storage_.engine().catalog().next_id();
    callbacks = storage_.queue().TakeSaveCallbacks();
    for (const DurablePtr& durable : storage_.queue().TakeDurablesToSave()) {
      changed_durables.push_back({durable, durable->TakeChanges(now)});
    }
    publishes.TakePublishes(now);
  }

  for (ChangedDurable& changed : changed_durables) StageChanges(changed);
  StageDeadLetterEvents(changed_durables);
  absl::Status status = StageDependentRows(now.wall);
  if (status.ok()) status = WriteToDatabase(publishes, now.monotonic);
  last_commit_failed_ = !status.ok();

  {
    const EngineLock lock(state_);
    storage_.queue().set_failure(status);
    publishes.Finish(status.ok());
    if (status.ok()) {
      for (const uint64_t block : removed_blocks_) storage_.block_cache().Erase(block);
      removed_blocks_.clear();
      const absl::Time end_time = state_.clock().Now();
      for (const DurablePtr& durable : staged_durables_) {
        durable->MarkSaved();
        durable->Update(end_time);
      }
      staged_durables_.clear();
    }
  }
  publishes.RunCallbacks(status);
  for (const SaveCallback& callback : callbacks) callback(status);
  if (status.ok() && !stopping) {
    for (Batch& event : std::exchange(staged_events_, {})) publish_event_(std::move(event));
  }
  return status;
}

void Committer::StageChanges(ChangedDurable& changed) {
  const uint32_t id = changed.durable->id();
  durable::DurableChanges& changes = changed.changes;
  RowHints& hints = storage_.GetRowHints(*changed.durable);
  for (durable::BacklogChange& change : changes.backlog) {
    storage_.block_manager().AdjustReferencedBytes(change.block, change.byte_delta);
    if (change.row.messages.empty()) hints.oldest_publish_time_is_stale = true;
    if (change.partial) {
      partial_changes_.push_back({id, std::move(change)});
    } else {
      StageBacklogRow(id, change.block, change.row);
    }
  }
  for (const auto& [sequence, row] : changes.dead_letters) {
    PutRow(database_, EncodeRowKey(RowKind::kDeadLetter, id, sequence), row);
    storage_.block_manager().AdjustReferencedBytes(sequence - row.message.index, row.message.size);
    hints.dead_letter_floor = std::min(hints.dead_letter_floor, sequence);
  }

  const std::string settings_key = EncodeRowKey(RowKind::kSettings, 0, id);
  const std::string counts_key = EncodeRowKey(RowKind::kCounts, 0, id);
  if (changes.erased) {
    database_.Delete(ColumnFamily::kIndex, settings_key);
    database_.Delete(ColumnFamily::kIndex, counts_key);
    storage_.EraseRowHints(*changed.durable);
  } else {
    if (changes.settings) PutRow(database_, settings_key, *changes.settings);
    PutRow(database_, counts_key, changes.counts);
  }
  staged_durables_.push_back(changed.durable);
}

void Committer::StageBacklogRow(uint32_t durable_id, uint64_t block, const BacklogRow& row) {
  const std::string key = EncodeRowKey(RowKind::kBacklog, durable_id, block);
  if (row.messages.empty()) {
    database_.Delete(ColumnFamily::kIndex, key);
  } else {
    PutRow(database_, key, row);
  }
}

void Committer::StageDeadLetterEvents(const std::vector<ChangedDurable>& changed_durables) {
  BlockReader reader(storage_.block_manager());
  for (const auto& [durable, changes] : changed_durables) {
    for (const durable::PendingDeadLetter& dead_letter : changes.dead_letters) {
      const absl::StatusOr<std::string_view> message =
          reader.ReadMessage(dead_letter.sequence, dead_letter.row.message.index);
      if (!message.ok()) {
        Log(LogLevel::kError, message.status().message());
        continue;
      }
      Batch event = durable::MakeDeadLetterEvent(durable->name(), *message, dead_letter,
                                                 state_.environment().memory);
      if (!event.empty()) staged_events_.push_back(std::move(event));
    }
  }
}

// Stages the rows whose new value depends on their stored value. After an error, another call
// continues with the rest.
absl::Status Committer::StageDependentRows(absl::Time now) {
  while (!partial_changes_.empty()) {
    const auto& [durable_id, change] = partial_changes_.front();
    const std::string key = EncodeRowKey(RowKind::kBacklog, durable_id, change.block);
    const auto stored = GetRow<BacklogRow>(database_, key);
    SUBGATE_RETURN_IF_ERROR(stored.status());
    if (!stored->has_value()) return MakeBadRowError(database_, key);
    StageBacklogRow(durable_id, change.block, change.MergeInto(**stored));
    partial_changes_.pop_front();
  }
  return storage_.block_manager().StageUsageChanges(now, removed_blocks_);
}

absl::Status Committer::WriteToDatabase(PublishWriter& publishes, absl::Time start_time) {
  database_.SetSavePoint();
  publishes.StageRows();
  // An empty commit only discards the save point.
  if (!database_.has_staged_changes()) return database_.Commit();
  BlockManager& block_manager = storage_.block_manager();
  PutRow(database_, EncodeRowKey(RowKind::kTotals, 0, 0),
         TotalsRow{storage_.next_sequence(), next_durable_id_,
                   block_manager.block_bytes() + publishes.stored_bytes(),
                   storage_.deduplication_log().end_offset()});
  absl::Status status = database_.Commit();
  if (status.ok()) {
    block_manager.AddStoredBytes(publishes.stored_bytes());
    commit_seconds_.Observe(state_.clock().Now() - start_time);
  } else {
    database_.RollBackToSavePoint();
    publishes.StageUndo();
  }
  return status;
}

void Committer::FailPendingWork(const absl::Status& failure) {
  std::vector<PendingPublish> publishes;
  std::vector<SaveCallback> callbacks;
  {
    const EngineLock lock(state_);
    publishes = storage_.queue().TakePublishes(SIZE_MAX);
    storage_.queue().ReleasePublishCost(publishes);
    callbacks = storage_.queue().TakeSaveCallbacks();
  }
  for (PendingPublish& publish : publishes) {
    // The reservation must be released before the publisher can retry.
    publish.plan = nullptr;
    publish.on_stored(failure);
  }
  for (const SaveCallback& callback : callbacks) callback(failure);
}

}  // namespace subgate::embedded
