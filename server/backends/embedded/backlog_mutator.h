// Modifies the rows of one durable, whether or not they are in its delivery window.
#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/backends/embedded/embedded_storage.h"
#include "server/backends/embedded/rows.h"

namespace subgate::embedded {

// Use one for a single step of a job: on the storage thread, without the engine lock, and with no
// change to this durable staged. Each call processes a bounded number of rows. The methods that
// return a bool return true if they are finished, and must otherwise be called in a later step.
class BacklogMutator {
 public:
  BacklogMutator(EmbeddedStorage& storage, Durable& durable);

  // Drops the backlog rows before `end_block` up to the first one published at or after `time`.
  absl::StatusOr<bool> DropPublishedBefore(absl::Time time, uint64_t end_block);
  // Drops dead letters and then the oldest messages, until stored_bytes() is at most `max_bytes`.
  absl::StatusOr<bool> TrimToSize(int64_t max_bytes);
  absl::StatusOr<bool> RemoveAllRows();
  // Implements DurableStorage::AcknowledgeUnloaded().
  absl::Status AcknowledgeMessages(std::span<const durable::AckId> ids);
  // Reads the publish time of the first backlog row, if it may have changed.
  absl::Status RefreshOldestPublishTime();

  // Removes the oldest retained rows while `is_expired`, which runs under the engine lock.
  absl::StatusOr<bool> RemoveRetainedRows(absl::FunctionRef<bool(absl::Time)> is_expired);

  // The remaining methods advance `range` past the rows that they have processed.

  // Copies backlog rows to retained rows, for a durable whose retention was just enabled.
  absl::StatusOr<bool> RetainBacklog(RowRange& range);
  // Restores the retained messages that were published at or after `time`, except dead letters.
  absl::StatusOr<bool> ReplayRetained(RowRange& range, absl::Time time);
  // Removes dead letters, and adds their number to `removed_count`. If `requeue` is true, they
  // return to the backlog.
  absl::StatusOr<bool> RemoveDeadLetters(RowRange& range, bool requeue, int64_t& removed_count);

 private:
  // Visits up to kMaxRowsPerStep rows, and advances `range` past those for which `visit` returned
  // true. Returns true if the range has ended or `visit` returned false.
  template <typename Row>
  absl::StatusOr<bool> ProcessRows(RowRange& range,
                                   absl::FunctionRef<absl::StatusOr<bool>(uint64_t, Row&)> visit);
  absl::StatusOr<bool> DropMessages(int64_t max_bytes, absl::Time end_time, uint64_t end_block);
  // Opens the row of `block`, and runs `modify` under the engine lock. `publish_time` is used if
  // the row does not exist.
  absl::Status ModifyRow(uint64_t block, absl::Time publish_time, absl::FunctionRef<void()> modify);
  void RestoreMessage(uint64_t block, const MessageMetadata& message) SUBGATE_ENGINE_LOCKED;
  absl::Status RemoveDeadLetter(uint64_t sequence, const DeadLetterRow& row, bool requeue);
  CountsRow GetCounts();
  void AdjustCounts(const CountsRow& delta);

  EmbeddedStorage& storage_;
  durable::EngineState& state_;
  Database& database_;
  Durable& durable_;
  RowHints& hints_;
  const durable::ClockSnapshot now_;
};

}  // namespace subgate::embedded
