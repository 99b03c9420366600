#include "server/backends/embedded/backlog_mutator.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

namespace subgate::embedded {

BacklogMutator::BacklogMutator(EmbeddedStorage& storage, Durable& durable)
    : storage_(storage),
      state_(storage.state()),
      database_(storage.database()),
      durable_(durable),
      hints_(storage.GetRowHints(durable)),
      now_(state_.ReadClocks()) {}

template <typename Row>
absl::StatusOr<bool> BacklogMutator::ProcessRows(
    RowRange& range, absl::FunctionRef<absl::StatusOr<bool>(uint64_t, Row&)> visit) {
  size_t row_count = 0;
  uint64_t next_number = range.from;
  const auto process_row = [&](uint64_t number, Row& row) -> absl::StatusOr<bool> {
    next_number = number;
    absl::StatusOr<bool> processed = visit(number, row);
    if (!processed.value_or(false)) return processed;
    ++next_number;
    ++row_count;
    return row_count < kMaxRowsPerStep;
  };
  // A failed scan may have skipped rows, so it must not advance `range`.
  SUBGATE_RETURN_IF_ERROR(VisitRows<Row>(database_, range, process_row).status());
  range.from = next_number;
  return row_count < kMaxRowsPerStep;
}

CountsRow BacklogMutator::GetCounts() {
  const EngineLock lock(state_);
  return durable_.counts();
}

void BacklogMutator::AdjustCounts(const CountsRow& delta) {
  const EngineLock lock(state_);
  durable_.AdjustCounts(delta);
  durable_.Update(now_.monotonic);
}

absl::Status BacklogMutator::ModifyRow(uint64_t block, absl::Time publish_time,
                                       absl::FunctionRef<void()> modify) {
  {
    const EngineLock lock(state_);
    if (durable_.TryOpenRow(block)) {
      modify();
      durable_.Update(now_.monotonic);
      return absl::OkStatus();
    }
  }
  const auto row =
      GetRow<BacklogRow>(database_, EncodeRowKey(RowKind::kBacklog, durable_.id(), block));
  SUBGATE_RETURN_IF_ERROR(row.status());
  const EngineLock lock(state_);
  durable_.OpenRow(block, row->value_or(BacklogRow{publish_time, {}}), now_);
  modify();
  durable_.Update(now_.monotonic);
  return absl::OkStatus();
}

void BacklogMutator::RestoreMessage(uint64_t block, const MessageMetadata& message) {
  durable_.RestoreMessage(block, message);
  hints_.backlog_floor = std::min(hints_.backlog_floor, block);
  hints_.oldest_publish_time_is_stale = true;
}

// Drops the oldest messages while stored_bytes() exceeds `max_bytes`, but no row that is at or
// after `end_time` or `end_block`.
absl::StatusOr<bool> BacklogMutator::DropMessages(int64_t max_bytes, absl::Time end_time,
                                                  uint64_t end_block) {
  RowRange range{RowKind::kBacklog, durable_.id(), std::min(hints_.backlog_floor, end_block),
                 end_block};
  absl::StatusOr<bool> finished =
      ProcessRows<BacklogRow>(range, [&](uint64_t block, BacklogRow& row) {
        if (row.publish_time >= end_time) return false;
        const EngineLock lock(state_);
        durable_.OpenRow(block, row, now_);
        const bool row_is_empty = durable_.DropMessages(block, max_bytes);
        durable_.Update(now_.monotonic);
        return row_is_empty;
      });
  hints_.backlog_floor = range.from;
  return finished;
}

absl::StatusOr<bool> BacklogMutator::DropPublishedBefore(absl::Time time, uint64_t end_block) {
  return DropMessages(0, time, end_block);
}

absl::StatusOr<bool> BacklogMutator::TrimToSize(int64_t max_bytes) {
  RowRange range{RowKind::kDeadLetter, durable_.id(), hints_.dead_letter_floor};
  absl::StatusOr<bool> finished = ProcessRows<DeadLetterRow>(
      range, [&](uint64_t sequence, DeadLetterRow& row) -> absl::StatusOr<bool> {
        const CountsRow counts = GetCounts();
        if (counts.backlog_bytes + counts.dead_letter_bytes <= max_bytes) return false;
        SUBGATE_RETURN_IF_ERROR(RemoveDeadLetter(sequence, row, /*requeue=*/false));
        return true;
      });
  hints_.dead_letter_floor = range.from;
  if (!finished.value_or(false)) return finished;
  return DropMessages(max_bytes, absl::InfiniteFuture(), kMaxRowNumber);
}

absl::StatusOr<bool> BacklogMutator::RemoveAllRows() {
  absl::StatusOr<bool> finished = TrimToSize(0);
  if (!finished.value_or(false)) return finished;
  return RemoveRetainedRows([](absl::Time) { return true; });
}

absl::Status BacklogMutator::RefreshOldestPublishTime() {
  if (!hints_.oldest_publish_time_is_stale) return absl::OkStatus();
  hints_.oldest_publish_time_is_stale = false;
  if (GetCounts().backlog_count == 0) {
    hints_.backlog_floor = storage_.next_sequence();
    return absl::OkStatus();
  }
  RowRange range{RowKind::kBacklog, durable_.id(), hints_.backlog_floor};
  const absl::StatusOr<bool> finished =
      ProcessRows<BacklogRow>(range, [&](uint64_t, BacklogRow& row) {
        const EngineLock lock(state_);
        durable_.set_oldest_publish_time(row.publish_time);
        return false;
      });
  hints_.backlog_floor = range.from;
  return finished.status();
}

absl::Status BacklogMutator::AcknowledgeMessages(std::span<const durable::AckId> ids) {
  // Reads do not see staged deletions, so this prevents removing a dead letter twice.
  std::set<uint64_t> visited_dead_letters;
  for (const durable::AckId& id : ids) {
    bool may_be_dead_letter = false;
    SUBGATE_RETURN_IF_ERROR(ModifyRow(id.block, {}, [&]() SUBGATE_ENGINE_LOCKED {
      if (id.token != durable_.token()) return;  // A seek has invalidated the id.
      const bool acknowledged = durable_.AcknowledgeMessage(id.position());
      may_be_dead_letter = !acknowledged && durable_.counts().dead_letter_count > 0;
    }));
    const uint64_t sequence = id.position().sequence();
    if (!may_be_dead_letter || visited_dead_letters.contains(sequence)) continue;
    visited_dead_letters.insert(sequence);
    const auto row = GetRow<DeadLetterRow>(
        database_, EncodeRowKey(RowKind::kDeadLetter, durable_.id(), sequence));
    SUBGATE_RETURN_IF_ERROR(row.status());
    if (row->has_value() && (*row)->accepts_late_ack) {
      SUBGATE_RETURN_IF_ERROR(RemoveDeadLetter(sequence, **row, /*requeue=*/false));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> BacklogMutator::RemoveRetainedRows(
    absl::FunctionRef<bool(absl::Time)> is_expired) {
  RowRange range{RowKind::kRetained, durable_.id(), hints_.retained_floor};
  absl::StatusOr<bool> finished = ProcessRows<BacklogRow>(range, [&](uint64_t block,
                                                                     BacklogRow& row) {
    hints_.oldest_retained_time = row.publish_time;
    {
      const EngineLock lock(state_);
      if (!is_expired(row.publish_time)) return false;
    }
    database_.Delete(ColumnFamily::kIndex, EncodeRowKey(RowKind::kRetained, durable_.id(), block));
    storage_.block_manager().AdjustReferencedBytes(block, -row.message_bytes());
    AdjustCounts({.retained_bytes = -row.message_bytes()});
    return true;
  });
  hints_.retained_floor = range.from;
  return finished;
}

absl::StatusOr<bool> BacklogMutator::RetainBacklog(RowRange& range) {
  return ProcessRows<BacklogRow>(
      range, [&](uint64_t block, BacklogRow& row) -> absl::StatusOr<bool> {
        const std::string key = EncodeRowKey(RowKind::kRetained, durable_.id(), block);
        const auto retained = GetRow<BacklogRow>(database_, key);
        SUBGATE_RETURN_IF_ERROR(retained.status());
        if (retained->has_value()) return true;
        PutRow(database_, key, row);
        storage_.block_manager().AdjustReferencedBytes(block, row.message_bytes());
        hints_.retained_floor = std::min(hints_.retained_floor, block);
        hints_.oldest_retained_time = std::min(hints_.oldest_retained_time, row.publish_time);
        AdjustCounts({.retained_bytes = row.message_bytes()});
        return true;
      });
}

absl::StatusOr<bool> BacklogMutator::ReplayRetained(RowRange& range, absl::Time time) {
  const bool has_dead_letters = GetCounts().dead_letter_count > 0;
  range.from = std::max(range.from, hints_.retained_floor);
  return ProcessRows<BacklogRow>(
      range, [&](uint64_t block, BacklogRow& row) -> absl::StatusOr<bool> {
        if (row.publish_time < time) return true;
        std::vector<uint32_t> dead_letter_indexes;
        if (has_dead_letters) {
          SUBGATE_RETURN_IF_ERROR(
              AppendDeadLetterIndexes(database_, durable_.id(), block, dead_letter_indexes));
        }
        SUBGATE_RETURN_IF_ERROR(ModifyRow(block, row.publish_time, [&]() SUBGATE_ENGINE_LOCKED {
          for (const MessageMetadata& message : row.messages) {
            if (std::ranges::binary_search(dead_letter_indexes, message.index)) continue;
            RestoreMessage(block, message);
          }
        }));
        return true;
      });
}

absl::StatusOr<bool> BacklogMutator::RemoveDeadLetters(RowRange& range, bool requeue,
                                                       int64_t& removed_count) {
  range.from = std::max(range.from, hints_.dead_letter_floor);
  return ProcessRows<DeadLetterRow>(
      range, [&](uint64_t sequence, DeadLetterRow& row) -> absl::StatusOr<bool> {
        SUBGATE_RETURN_IF_ERROR(RemoveDeadLetter(sequence, row, requeue));
        ++removed_count;
        return true;
      });
}

absl::Status BacklogMutator::RemoveDeadLetter(uint64_t sequence, const DeadLetterRow& row,
                                              bool requeue) {
  const uint64_t block = sequence - row.message.index;
  const int64_t size = row.message.size;
  const CountsRow delta = {.dead_letter_count = -1, .dead_letter_bytes = -size};
  if (requeue) {
    SUBGATE_RETURN_IF_ERROR(ModifyRow(block, row.publish_time, [&]() SUBGATE_ENGINE_LOCKED {
      durable_.AdjustCounts(delta);
      RestoreMessage(block, row.message);
    }));
  } else {
    AdjustCounts(delta);
  }
  database_.Delete(ColumnFamily::kIndex,
                   EncodeRowKey(RowKind::kDeadLetter, durable_.id(), sequence));
  storage_.block_manager().AdjustReferencedBytes(block, -size);
  return absl::OkStatus();
}

}  // namespace subgate::embedded
