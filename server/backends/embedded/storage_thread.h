// The only thread that uses the database. In each iteration it commits, trims, prefetches and runs
// one step of each job. After a failure it reopens the database.
#pragma once

#include <cstdint>
#include <deque>
#include <thread>

#include "server/backends/embedded/committer.h"
#include "server/backends/embedded/embedded_storage.h"
#include "server/metrics/registry.h"

namespace subgate::embedded {

class StorageThread {
 public:
  StorageThread(EmbeddedStorage& storage, DurableEngine::EventPublisher publish_event);
  // Completes all work that a caller waits for.
  ~StorageThread();

 private:
  void Run();
  void RunIteration(bool tick);
  // Returns false, after HandleFailure(), if the commit fails.
  bool TryCommit();
  void StartMaintenance();
  // Returns true if `job` is finished.
  bool RunJobStep(Job& job);
  void HandleFailure(const absl::Status& failure);
  void FailPendingWork();
  void ReopenDatabase();
  void CheckFreeSpace();
  void ScheduleTick() SUBGATE_ENGINE_LOCKED;

  EmbeddedStorage& storage_;
  durable::EngineState& state_;
  WorkQueue& queue_;
  metrics::Counter& failure_counter_;
  metrics::Counter& disk_bytes_gauge_;
  Clock::Timer tick_timer_ SUBGATE_ENGINE_GUARDED;

  // Only `thread_` uses these once it has started.
  Committer committer_;
  absl::Status failure_;
  absl::Status free_space_status_;
  std::deque<Job> jobs_;
  bool maintenance_is_due_ = false;
  bool maintenance_is_running_ = false;
  absl::Time last_reclaim_time_;
  int64_t block_bytes_at_last_check_ = 0;

  std::thread thread_;
};

}  // namespace subgate::embedded
