#include "server/backends/embedded/maintenance.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "server/backends/embedded/backlog_mutator.h"
#include "wire/text.h"

namespace subgate::embedded {
namespace {

struct TrimTarget {
  DurablePtr durable;
  int64_t max_bytes;
};

// Gives the largest callbacks one common limit. The total is slightly below
// `max_callback_backlog_bytes`, so that this does not run after every publish.
std::vector<TrimTarget> PlanCallbackTrim(durable::EngineContext& engine) SUBGATE_ENGINE_LOCKED {
  std::vector<TrimTarget> targets;
  for (const auto& [name, durable] : engine.catalog().durables()) {
    if (durable->config().callback) targets.push_back({durable, durable->stored_bytes()});
  }
  std::ranges::sort(targets, std::greater(), &TrimTarget::max_bytes);
  int64_t budget_bytes = engine.options().max_callback_backlog_bytes;
  budget_bytes -= budget_bytes / 64;
  // A callback that is within an equal share of the remaining budget keeps its backlog.
  while (!targets.empty() && targets.back().max_bytes <= budget_bytes / std::ssize(targets)) {
    budget_bytes -= targets.back().max_bytes;
    targets.pop_back();
  }
  for (TrimTarget& target : targets) target.max_bytes = budget_bytes / std::ssize(targets);
  return targets;
}

bool IsRetainedRowExpired(const Durable& durable, absl::Time publish_time,
                          absl::Time now) SUBGATE_ENGINE_LOCKED {
  return now - publish_time >= durable.config().retention ||
         durable.counts().retained_bytes > durable.config().max_backlog_bytes;
}

class MaintenanceStep {
 public:
  MaintenanceStep(EmbeddedStorage& storage, bool reclaim_space)
      : storage_(storage), reclaim_space_(reclaim_space) {}

  absl::StatusOr<bool> operator()() {
    constexpr size_t kMaxDurablesPerStep = kMaxRowsPerStep / 4;
    const absl::Time now = storage_.state().clock().WallTime();
    if (!started_) SUBGATE_RETURN_IF_ERROR(Start(now));
    for (size_t durable_count = 0; !remaining_durables_.empty(); ++durable_count) {
      if (durable_count == kMaxDurablesPerStep) return false;
      absl::StatusOr<bool> finished = MaintainDurable(*remaining_durables_.back(), now);
      if (!finished.value_or(false)) return finished;
      remaining_durables_.pop_back();
    }
    if (storage_.database().has_staged_changes()) return false;
    return storage_.block_manager().CompactSparseBlocks(now);
  }

 private:
  absl::Status Start(absl::Time now) {
    started_ = true;
    if (reclaim_space_) {
      storage_.database().CompactGarbage();
      SUBGATE_RETURN_IF_ERROR(storage_.deduplication_log().TrimExpired(now));
    }
    storage_.engine().ForEachDurable([&](const DurablePtr& durable) {
      if (storage_.GetRowHints(*durable).oldest_publish_time_is_stale ||
          MayHaveExpiredRows(*durable, now)) {
        remaining_durables_.push_back(durable);
      }
    });
    return absl::OkStatus();
  }

  bool MayHaveExpiredRows(const Durable& durable, absl::Time now) {
    const absl::Time oldest_retained_time = storage_.GetRowHints(durable).oldest_retained_time;
    const EngineLock lock(storage_.state());
    return durable.counts().retained_bytes > 0 &&
           IsRetainedRowExpired(durable, oldest_retained_time, now);
  }

  absl::StatusOr<bool> MaintainDurable(Durable& durable, absl::Time now) {
    BacklogMutator mutator(storage_, durable);
    SUBGATE_RETURN_IF_ERROR(mutator.RefreshOldestPublishTime());
    if (!MayHaveExpiredRows(durable, now)) return true;
    return mutator.RemoveRetainedRows([&](absl::Time publish_time) SUBGATE_ENGINE_LOCKED {
      return IsRetainedRowExpired(durable, publish_time, now);
    });
  }

  EmbeddedStorage& storage_;
  const bool reclaim_space_;
  bool started_ = false;
  std::vector<DurablePtr> remaining_durables_;
};

}  // namespace

absl::Status TrimBacklogs(EmbeddedStorage& storage) {
  std::vector<TrimTarget> targets;
  {
    const EngineLock lock(storage.state());
    for (const DurablePtr& durable : storage.queue().TakeDurablesToTrim()) {
      // Its settings may have changed since the task was scheduled.
      if (durable->drops_oldest())
        targets.push_back({durable, durable->config().max_backlog_bytes});
    }
    const int64_t callback_limit = storage.engine().options().max_callback_backlog_bytes;
    if (targets.empty() && storage.state().callback_backlog_bytes() > callback_limit) {
      targets = PlanCallbackTrim(storage.engine());
    }
  }
  for (const auto& [durable, max_bytes] : targets) {
    storage.GetRowHints(*durable).drop_log.Write(
        LogLevel::kWarning, "the durable subscription ", wire::Quote(durable->name()),
        " is full, and drops its oldest messages to stay within ", max_bytes, " bytes");
    // If this does not finish, the durable schedules another trim.
    SUBGATE_RETURN_IF_ERROR(BacklogMutator(storage, *durable).TrimToSize(max_bytes).status());
  }
  return absl::OkStatus();
}

Job::Step MakeMaintenanceStep(EmbeddedStorage& storage, bool reclaim_space) {
  return MaintenanceStep(storage, reclaim_space);
}

}  // namespace subgate::embedded
