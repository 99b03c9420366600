// Time and timers, behind an interface so that tests can simulate them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/time/time.h"

namespace subgate {

// Thread-safe.
class Clock {
 public:
  // Identifies a timer. The default value identifies none.
  struct Timer {
    absl::Time when;
    uint64_t id = 0;
    bool operator<(const Timer& other) const {
      return when != other.when ? when < other.when : id < other.id;
    }
  };

  virtual ~Clock() = default;

  // Monotonic time, for deadlines and ages.
  virtual absl::Time Now() = 0;
  // Wall-clock time, for timestamps that are stored or sent.
  virtual absl::Time WallTime() = 0;

  // Runs `task` once Now() reaches `when`, never inside this call. Tasks run one at a time and must
  // not block.
  virtual Timer At(absl::Time when, std::function<void()> task) = 0;
  // Does not wait for a task that has started, so a task must refer to its owner by a weak pointer.
  virtual void Cancel(Timer timer) = 0;

  Timer After(absl::Duration delay, std::function<void()> task) {
    return At(Now() + delay, std::move(task));
  }
};

// Returns a clock that runs the timers on its own thread. Destroying it discards pending timers.
std::unique_ptr<Clock> NewSystemClock();

}  // namespace subgate
