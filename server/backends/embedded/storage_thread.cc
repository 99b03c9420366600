#include "server/backends/embedded/storage_thread.h"

#include <utility>

#include "server/backends/embedded/maintenance.h"
#include "server/backends/embedded/prefetcher.h"
#include "server/util/log.h"

namespace subgate::embedded {
namespace {

constexpr absl::Duration kTickInterval = absl::Seconds(1);
constexpr absl::Duration kReclaimInterval = absl::Seconds(5);
// The free space is checked on each tick, and whenever the blocks have grown by this much.
constexpr int64_t kFreeSpaceCheckBytes = int64_t{1} << 20;

}  // namespace

StorageThread::StorageThread(EmbeddedStorage& storage, DurableEngine::EventPublisher publish_event)
    : storage_(storage),
      state_(storage.state()),
      queue_(storage.queue()),
      failure_counter_(state_.environment().metrics.AddCounter(
          "subgate_store_failures_total", "Failures after which the store had to be reopened.")),
      disk_bytes_gauge_(state_.environment().metrics.AddGauge("subgate_store_bytes",
                                                              "The size of the store's tables.")),
      committer_(storage, std::move(publish_event)),
      last_reclaim_time_(state_.clock().Now()) {
  CheckFreeSpace();
  {
    const EngineLock lock(state_);
    queue_.RequestTick();
    ScheduleTick();
  }
  thread_ = std::thread([this] { Run(); });
}

StorageThread::~StorageThread() {
  {
    const EngineLock lock(state_);
    state_.BeginStop();
    state_.clock().Cancel(tick_timer_);
    storage_.engine().confirmations().TimeOutAll();
    queue_.WakeIfNeeded();
  }
  thread_.join();
  disk_bytes_gauge_.Add(-disk_bytes_gauge_.value());
}

void StorageThread::ScheduleTick() {
  tick_timer_ = state_.RunAt(state_.clock().Now() + kTickInterval, [this]() SUBGATE_ENGINE_LOCKED {
    queue_.RequestTick();
    ScheduleTick();
  });
}

void StorageThread::Run() {
  while (true) {
    bool tick = false;
    {
      EngineLock lock(state_);
      const bool has_own_work = failure_.ok() && (!jobs_.empty() || maintenance_is_due_);
      if (!has_own_work) queue_.WaitForWork(lock);
      tick = queue_.TakeTick();
      for (Job& job : queue_.TakeJobs()) jobs_.push_back(std::move(job));
      if (state_.stopping()) {
        // Background jobs start again when the store is next opened.
        std::erase_if(jobs_, [this](const Job& job) {
          return !job.done && !(job.finish_before_stop && failure_.ok());
        });
        if (jobs_.empty() && !queue_.NeedsCommit()) return;
      }
    }
    if (tick && !failure_.ok()) ReopenDatabase();
    if (failure_.ok()) RunIteration(tick);
    if (!failure_.ok()) FailPendingWork();
  }
}

void StorageThread::RunIteration(bool tick) {
  if (!TryCommit()) return;
  const int64_t growth_bytes = storage_.block_manager().block_bytes() - block_bytes_at_last_check_;
  if (tick || growth_bytes > kFreeSpaceCheckBytes) CheckFreeSpace();
  const absl::Status trim_status = TrimBacklogs(storage_);
  if (!trim_status.ok()) return HandleFailure(trim_status);
  if (storage_.database().has_staged_changes() && !TryCommit()) return;
  PrefetchBacklogs(storage_);

  if (tick) maintenance_is_due_ = true;
  if (maintenance_is_due_ && !maintenance_is_running_) StartMaintenance();
  for (size_t remaining_count = jobs_.size(); remaining_count > 0; --remaining_count) {
    // A step reads the database, so all earlier changes must be committed.
    if (!TryCommit()) return;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    if (!RunJobStep(job)) jobs_.push_back(std::move(job));
  }
  if (storage_.database().has_staged_changes()) TryCommit();
}

void StorageThread::StartMaintenance() {
  maintenance_is_due_ = false;
  maintenance_is_running_ = true;
  const absl::Time now = state_.clock().Now();
  const bool reclaim_space = now - last_reclaim_time_ >= kReclaimInterval;
  if (reclaim_space) last_reclaim_time_ = now;
  jobs_.push_front({[this, step = MakeMaintenanceStep(storage_, reclaim_space)] {
    absl::StatusOr<bool> finished = step();
    maintenance_is_running_ = !finished.value_or(true);
    return finished;
  }});
}

bool StorageThread::RunJobStep(Job& job) {
  const absl::StatusOr<bool> finished = job.step();
  if (!finished.value_or(true)) return false;
  if (job.done) {
    const EngineLock lock(state_);
    queue_.AddSaveCallback([done = std::move(job.done),
                            job_status = finished.status()](const absl::Status& commit_status) {
      done(job_status.ok() ? commit_status : job_status);
    });
  } else if (!finished.ok()) {
    Log(LogLevel::kError, finished.status().message());
  }
  return true;
}

bool StorageThread::TryCommit() {
  const absl::Status status = committer_.Commit();
  if (!status.ok()) HandleFailure(status);
  return status.ok();
}

void StorageThread::HandleFailure(const absl::Status& failure) {
  Log(LogLevel::kError, failure.message(), "; stored publishes are rejected until it recovers");
  failure_counter_.Add();
  failure_ = failure;
  const EngineLock lock(state_);
  queue_.set_failure(failure);
}

void StorageThread::FailPendingWork() {
  committer_.FailPendingWork(failure_);
  for (const Job& job : jobs_) {
    if (job.done) job.done(failure_);
  }
  std::erase_if(jobs_, [](const Job& job) { return job.done != nullptr; });
}

void StorageThread::ReopenDatabase() {
  const absl::Status status = storage_.database().Reopen();
  if (!status.ok()) {
    Log(LogLevel::kDebug, status.message());
    return;
  }
  // A successful commit clears WorkQueue::failure().
  failure_ = committer_.Commit();
  if (failure_.ok()) Log(LogLevel::kInfo, "the store has recovered");
}

void StorageThread::CheckFreeSpace() {
  Database& database = storage_.database();
  block_bytes_at_last_check_ = storage_.block_manager().block_bytes();
  const auto disk_bytes = static_cast<int64_t>(database.GetSizeBytes(ColumnFamily::kIndex) +
                                               database.GetSizeBytes(ColumnFamily::kBlocks) +
                                               database.GetSizeBytes(ColumnFamily::kDeduplication));
  disk_bytes_gauge_.Add(disk_bytes - disk_bytes_gauge_.value());

  const bool had_space = free_space_status_.ok();
  free_space_status_ = database.CheckFreeSpace();
  if (had_space && !free_space_status_.ok()) {
    Log(LogLevel::kError, free_space_status_.message(),
        "; stored publishes are rejected until then");
  } else if (!had_space && free_space_status_.ok()) {
    Log(LogLevel::kInfo, "the store's disk has free space again");
  }
  const EngineLock lock(state_);
  storage_.set_free_space_status(free_space_status_);
}

}  // namespace subgate::embedded
