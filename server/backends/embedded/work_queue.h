// The work that waits for the storage thread.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/broker/message_store.h"
#include "server/durable/admission.h"
#include "server/durable/storage.h"

namespace subgate::embedded {

using durable::Durable;
using durable::DurablePtr;
using durable::EngineLock;
using durable::SaveCallback;
using durable::StorageTask;

// The arguments of one MessageStore::Store().
struct PendingPublish {
  std::unique_ptr<durable::AdmissionPlan> plan = {};  // Null for a barrier.
  Batch batch;
  std::string fingerprints;
  MessageStore::OnStored on_stored;
  MessageStore::OnConfirmed on_confirmed;
  size_t cost = 0;             // The result of EstimatePublishCost().
  absl::Time start_time = {};  // Set if `on_confirmed` is.
};

// Disk work in steps that are short enough to run between commits. A step sees all changes that
// were made before the job was added, and those of earlier steps.
struct Job {
  // Runs on the storage thread without the engine lock. Returns true if the job is finished.
  using Step = std::function<absl::StatusOr<bool>()>;
  Step step;
  // Runs once the job's changes are committed. A job without it is resumed after a store failure.
  SaveCallback done = {};
  // Whether a job without `done` delays the shutdown, unless the store has failed.
  bool finish_before_stop = false;
};

class WorkQueue {
 public:
  explicit WorkQueue(durable::EngineState& state) : state_(state) {}

  // ----- Any thread. Each method wakes the storage thread after the lock is released. -----

  Flow AddPublish(PendingPublish publish) SUBGATE_ENGINE_LOCKED;
  void AddTask(StorageTask task, DurablePtr durable) SUBGATE_ENGINE_LOCKED;
  void AddSaveCallback(SaveCallback done) SUBGATE_ENGINE_LOCKED;
  void AddJob(Job job) SUBGATE_ENGINE_LOCKED;
  // Requests the periodic checks and maintenance.
  void RequestTick() SUBGATE_ENGINE_LOCKED;
  // Call this after EngineState::BeginStop().
  void WakeIfNeeded() SUBGATE_ENGINE_LOCKED;

  // Both add a job and block until it is committed. The storage thread must not call them.
  absl::Status RunJob(Job::Step step) ABSL_LOCKS_EXCLUDED(durable::engine_mutex);
  absl::Status RunSingleStep(absl::FunctionRef<absl::Status()> step)
      ABSL_LOCKS_EXCLUDED(durable::engine_mutex);

  // Not OK while the database is unusable. The durables' tasks then wait.
  const absl::Status& failure() const SUBGATE_ENGINE_LOCKED { return failure_; }

  // ----- The storage thread -----

  void set_failure(absl::Status failure) SUBGATE_ENGINE_LOCKED { failure_ = std::move(failure); }
  void WaitForWork(EngineLock& lock) SUBGATE_ENGINE_LOCKED;
  // Returns true if a publish, a callback or a change waits for a commit.
  bool NeedsCommit() const SUBGATE_ENGINE_LOCKED;

  // Takes the oldest publishes, until their cost reaches `max_cost`. That cost keeps pausing
  // publishers until ReleasePublishCost().
  std::vector<PendingPublish> TakePublishes(size_t max_cost) SUBGATE_ENGINE_LOCKED;
  void ReleasePublishCost(const std::vector<PendingPublish>& publishes) SUBGATE_ENGINE_LOCKED;
  std::vector<SaveCallback> TakeSaveCallbacks() SUBGATE_ENGINE_LOCKED;
  std::vector<Job> TakeJobs() SUBGATE_ENGINE_LOCKED;
  bool TakeTick() SUBGATE_ENGINE_LOCKED;
  // These two also call Durable::ClearTask().
  std::vector<DurablePtr> TakeDurablesToSave() SUBGATE_ENGINE_LOCKED;
  std::vector<DurablePtr> TakeDurablesToTrim() SUBGATE_ENGINE_LOCKED;
  // Returns null if no durable needs a prefetch.
  DurablePtr TakeDurableToPrefetch() SUBGATE_ENGINE_LOCKED;

 private:
  enum class WaitState : uint8_t { kRunning, kWaitingForAnyWork, kWaitingForUrgentWork };

  bool HasWork() const SUBGATE_ENGINE_LOCKED;
  bool HasUrgentWork() const SUBGATE_ENGINE_LOCKED;

  durable::EngineState& state_;
  // Shared, because a deferred notification can run after the queue is destroyed.
  const std::shared_ptr<std::condition_variable> work_available_ =
      std::make_shared<std::condition_variable>();
  WaitState wait_state_ SUBGATE_ENGINE_GUARDED = WaitState::kRunning;
  absl::Status failure_ SUBGATE_ENGINE_GUARDED;

  std::deque<PendingPublish> publishes_ SUBGATE_ENGINE_GUARDED;
  size_t publish_cost_ SUBGATE_ENGINE_GUARDED = 0;  // Including those that are being committed.
  std::vector<SaveCallback> save_callbacks_ SUBGATE_ENGINE_GUARDED;
  std::vector<Job> jobs_ SUBGATE_ENGINE_GUARDED;
  std::vector<DurablePtr> durables_to_save_ SUBGATE_ENGINE_GUARDED;
  std::vector<DurablePtr> durables_to_trim_ SUBGATE_ENGINE_GUARDED;
  std::deque<DurablePtr> durables_to_prefetch_ SUBGATE_ENGINE_GUARDED;
  bool tick_requested_ SUBGATE_ENGINE_GUARDED = false;
};

}  // namespace subgate::embedded
