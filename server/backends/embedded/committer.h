// The group commit: the durables' changes and the waiting publishes, written with one fsync.
//
// Acks and other changes are applied in memory first, so after a failed commit they stay staged
// until the database works again. Publishes reach memory only after their commit, so they are
// undone.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "absl/status/status.h"
#include "server/backends/embedded/durable_engine.h"
#include "server/backends/embedded/embedded_storage.h"
#include "server/backends/embedded/publish_writer.h"

namespace subgate::embedded {

// For the storage thread.
class Committer {
 public:
  Committer(EmbeddedStorage& storage, DurableEngine::EventPublisher publish_event);

  // Commits, runs the callbacks that waited for it, and publishes the dead letter events. The
  // result also becomes WorkQueue::failure().
  absl::Status Commit();
  // Fails all publishes and callbacks that wait for a commit.
  void FailPendingWork(const absl::Status& failure);

 private:
  struct ChangedDurable {
    DurablePtr durable;
    durable::DurableChanges changes;
  };
  struct PartialRowChange {
    uint32_t durable_id;
    durable::BacklogChange change;
  };

  void StageChanges(ChangedDurable& changed);
  void StageBacklogRow(uint32_t durable_id, uint64_t block, const BacklogRow& row);
  void StageDeadLetterEvents(const std::vector<ChangedDurable>& changed_durables);
  absl::Status StageDependentRows(absl::Time now);
  absl::Status WriteToDatabase(PublishWriter& publishes, absl::Time start_time);

  EmbeddedStorage& storage_;
  durable::EngineState& state_;
  Database& database_;
  const DurableEngine::EventPublisher publish_event_;
  metrics::Histogram& commit_seconds_;

  // These outlive a failed commit, like the staged rows.
  bool last_commit_failed_ = false;
  uint32_t next_durable_id_ = 0;
  std::deque<PartialRowChange> partial_changes_;
  std::vector<DurablePtr> staged_durables_;
  std::vector<uint64_t> removed_blocks_;
  std::vector<Batch> staged_events_;
};

}  // namespace subgate::embedded
