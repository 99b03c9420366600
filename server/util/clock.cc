#include "server/util/clock.h"

#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <map>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "server/util/event_loop.h"
#include "server/util/mutex.h"

namespace subgate {
namespace {

// Waking at least this often avoids a wake-up for each new timer that is due later.
constexpr absl::Duration kMaxSleepDuration = absl::Seconds(1);

// Keeps all tasks in one ordered map behind one Asio timer, so that setting and cancelling a timer
// usually costs no system call.
class SystemClock final : public Clock {
 public:
  SystemClock() {
    wake_timer_.emplace(loop_.context());
    loop_.Post([this] { RunDueTasks(); });
  }

  ~SystemClock() override {
    loop_.RunAndWait([this] {
      wake_timer_.reset();
      // Destroyed after the lock is released, since a task's destructor may cancel other timers.
      TaskMap discarded;
      const Lock lock(mutex_);
      discarded.swap(tasks_);
    });
  }

  absl::Time Now() override {
    return absl::UnixEpoch() +
           absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
  }

  absl::Time WallTime() override { return absl::Now(); }

  Timer At(absl::Time when, std::function<void()> task) override {
    const Lock lock(mutex_);
    const Timer timer{.when = when, .id = ++last_id_};
    tasks_.emplace(timer, std::move(task));
    if (when < wake_time_) {
      wake_time_ = absl::InfinitePast();
      loop_.Post([this] { RunDueTasks(); });
    }
    return timer;
  }

  void Cancel(Timer timer) override {
    TaskMap::node_type cancelled;  // Destroyed after the lock is released.
    const Lock lock(mutex_);
    cancelled = tasks_.extract(timer);
  }

 private:
  using TaskMap = std::map<Timer, std::function<void()>>;

  // Runs one task per call, so that a task which always reschedules itself cannot block shutdown.
  void RunDueTasks() {
    if (!wake_timer_) return;
    const TaskMap::node_type due = PopDueTaskOrSleep();
    if (due.empty()) return;
    due.mapped()();
    loop_.Post([this] { RunDueTasks(); });
  }

  // If no task is due, sets `wake_timer_` and returns an empty node.
  TaskMap::node_type PopDueTaskOrSleep() {
    const absl::Time now = Now();
    const Lock lock(mutex_);
    const absl::Time first = tasks_.empty() ? absl::InfiniteFuture() : tasks_.begin()->first.when;
    if (first <= now) {
      wake_time_ = absl::InfinitePast();
      return tasks_.extract(tasks_.begin());
    }
    wake_time_ = std::min(first, now + kMaxSleepDuration);
    wake_timer_->expires_after(absl::ToChronoNanoseconds(wake_time_ - now));
    wake_timer_->async_wait([this](const boost::system::error_code& error) {
      if (!error) RunDueTasks();
    });
    return {};
  }

  Mutex mutex_;
  TaskMap tasks_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  // When `wake_timer_` expires, or the infinite past while a RunDueTasks() call is pending.
  absl::Time wake_time_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::optional<boost::asio::steady_timer> wake_timer_;  // Used on the loop. Empty after shutdown.
  EventLoop loop_;  // Last, so that its thread is joined before the other members are destroyed.
};

}  // namespace

std::unique_ptr<Clock> NewSystemClock() { return std::make_unique<SystemClock>(); }

}  // namespace subgate
