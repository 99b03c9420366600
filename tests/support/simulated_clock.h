// A clock that moves only when a test says so.
#pragma once

#include <algorithm>
#include <map>

#include "server/util/clock.h"
#include "server/util/mutex.h"

namespace subgate::testing {

class SimulatedClock final : public Clock {
 public:
  absl::Time Now() override {
    const Lock lock(mutex_);
    return now_;
  }
  absl::Time WallTime() override { return Now(); }

  Timer At(absl::Time when, std::function<void()> task) override {
    const Lock lock(mutex_);
    const Timer timer{.when = when, .id = ++last_id_};
    tasks_.emplace(timer, std::move(task));
    return timer;
  }

  void Cancel(Timer timer) override {
    Tasks::node_type cancelled;
    const Lock lock(mutex_);
    cancelled = tasks_.extract(timer);
  }

  // Runs the timers that fall due on this thread, each at its own time.
  void Advance(absl::Duration duration) {
    const absl::Time until = Now() + duration;
    while (const Tasks::node_type due = PopDue(until)) due.mapped()();
  }

 private:
  using Tasks = std::map<Timer, std::function<void()>>;

  Tasks::node_type PopDue(absl::Time until) {
    const Lock lock(mutex_);
    const bool due = !tasks_.empty() && tasks_.begin()->first.when <= until;
    now_ = std::max(now_, due ? tasks_.begin()->first.when : until);
    return due ? tasks_.extract(tasks_.begin()) : Tasks::node_type();
  }

  Mutex mutex_;
  absl::Time now_ ABSL_GUARDED_BY(mutex_) = absl::FromUnixSeconds(1'800'000'000);
  uint64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  Tasks tasks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace subgate::testing
