#include "server/frontends/http/scheduling.h"

#include "server/frontends/http/context.h"

namespace subgate::websub {

WorkerPool::~WorkerPool() {
  for (const EventLoop& thread : threads_) thread.RunAndWait([] {});
}

void WorkerPool::Post(const std::string& key, Task task) const {
  threads_[std::hash<std::string>()(key) % threads_.size()].Post(std::move(task));
}

OneShotTimer::OneShotTimer(const Context& context)
    : clock_(context.environment.clock), weak_factory_(context.loop) {}

void OneShotTimer::Start(absl::Duration delay, Task task) {
  Cancel();
  timer_ = clock_.After(delay, weak_factory_.BindToLoop(std::move(task)));
}

void OneShotTimer::Cancel() {
  if (timer_.id == 0) return;
  clock_.Cancel(std::exchange(timer_, {}));
  weak_factory_.InvalidateCallbacks();
}

}  // namespace subgate::websub
