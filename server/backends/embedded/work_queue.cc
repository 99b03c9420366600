#include "server/backends/embedded/work_queue.h"

#include <chrono>
#include <future>
#include <utility>

#include "server/util/status_macros.h"

namespace subgate::embedded {
namespace {

// Publishers are paused while the cost of the uncommitted publishes exceeds this.
constexpr size_t kMaxPendingPublishCost = size_t{16} << 20;
// How long a change that no caller waits for is delayed. Callbacks acknowledge one message at a
// time without waiting, and this lets many of those acks share a commit.
constexpr std::chrono::milliseconds kBackgroundCommitDelay{10};

}  // namespace

Flow WorkQueue::AddPublish(PendingPublish publish) {
  publish_cost_ += publish.cost;
  publishes_.push_back(std::move(publish));
  WakeIfNeeded();
  return publish_cost_ > kMaxPendingPublishCost ? Flow::kPause : Flow::kContinue;
}

void WorkQueue::AddTask(StorageTask task, DurablePtr durable) {
  switch (task) {
    case StorageTask::kSave:
      durables_to_save_.push_back(std::move(durable));
      break;
    case StorageTask::kPrefetch:
      durables_to_prefetch_.push_back(std::move(durable));
      break;
    case StorageTask::kTrim:
      durables_to_trim_.push_back(std::move(durable));
      break;
  }
  WakeIfNeeded();
}

void WorkQueue::AddSaveCallback(SaveCallback done) {
  save_callbacks_.push_back(std::move(done));
  WakeIfNeeded();
}

void WorkQueue::AddJob(Job job) {
  jobs_.push_back(std::move(job));
  WakeIfNeeded();
}

void WorkQueue::RequestTick() {
  tick_requested_ = true;
  WakeIfNeeded();
}

void WorkQueue::WakeIfNeeded() {
  if (wait_state_ == WaitState::kRunning) return;
  if (wait_state_ == WaitState::kWaitingForAnyWork ? !HasWork() : !HasUrgentWork()) return;
  wait_state_ = WaitState::kRunning;
  state_.RunAfterUnlock([work_available = work_available_] { work_available->notify_one(); });
}

absl::Status WorkQueue::RunJob(Job::Step step) {
  const auto promise = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> result = promise->get_future();
  {
    const EngineLock lock(state_);
    AddJob({std::move(step), [promise](absl::Status status) { promise->set_value(status); }});
  }
  return result.get();
}

absl::Status WorkQueue::RunSingleStep(absl::FunctionRef<absl::Status()> step) {
  return RunJob([step]() -> absl::StatusOr<bool> {
    SUBGATE_RETURN_IF_ERROR(step());
    return true;
  });
}

bool WorkQueue::NeedsCommit() const {
  return !publishes_.empty() || !save_callbacks_.empty() ||
         (failure_.ok() && !durables_to_save_.empty());
}

bool WorkQueue::HasWork() const { return HasUrgentWork() || NeedsCommit(); }

// Everything is urgent except changes that no caller waits for.
bool WorkQueue::HasUrgentWork() const {
  if (!publishes_.empty() || !save_callbacks_.empty() || !jobs_.empty()) return true;
  if (tick_requested_ || state_.stopping()) return true;
  return failure_.ok() && (!durables_to_prefetch_.empty() || !durables_to_trim_.empty());
}

void WorkQueue::WaitForWork(EngineLock& lock) {
  while (!HasWork()) {
    wait_state_ = WaitState::kWaitingForAnyWork;
    work_available_->wait(lock.native_lock());
  }
  const auto deadline = std::chrono::steady_clock::now() + kBackgroundCommitDelay;
  while (!HasUrgentWork()) {
    wait_state_ = WaitState::kWaitingForUrgentWork;
    if (work_available_->wait_until(lock.native_lock(), deadline) == std::cv_status::timeout) break;
  }
  wait_state_ = WaitState::kRunning;
}

std::vector<PendingPublish> WorkQueue::TakePublishes(size_t max_cost) {
  std::vector<PendingPublish> taken;
  size_t cost = 0;
  while (!publishes_.empty() && cost < max_cost) {
    cost += publishes_.front().cost;
    taken.push_back(std::move(publishes_.front()));
    publishes_.pop_front();
  }
  return taken;
}

void WorkQueue::ReleasePublishCost(const std::vector<PendingPublish>& publishes) {
  for (const PendingPublish& publish : publishes) publish_cost_ -= publish.cost;
}

std::vector<SaveCallback> WorkQueue::TakeSaveCallbacks() {
  return std::exchange(save_callbacks_, {});
}

std::vector<Job> WorkQueue::TakeJobs() { return std::exchange(jobs_, {}); }

bool WorkQueue::TakeTick() { return std::exchange(tick_requested_, false); }

std::vector<DurablePtr> WorkQueue::TakeDurablesToSave() {
  for (const DurablePtr& durable : durables_to_save_) durable->ClearTask(StorageTask::kSave);
  return std::exchange(durables_to_save_, {});
}

std::vector<DurablePtr> WorkQueue::TakeDurablesToTrim() {
  for (const DurablePtr& durable : durables_to_trim_) durable->ClearTask(StorageTask::kTrim);
  return std::exchange(durables_to_trim_, {});
}

DurablePtr WorkQueue::TakeDurableToPrefetch() {
  if (durables_to_prefetch_.empty()) return nullptr;
  DurablePtr durable = std::move(durables_to_prefetch_.front());
  durables_to_prefetch_.pop_front();
  return durable;
}

}  // namespace subgate::embedded
