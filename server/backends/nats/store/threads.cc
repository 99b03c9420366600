#include "server/backends/nats/store/threads.h"

namespace subgate::nats::js {

void Loop::Run(const std::function<void()>& task) {
  Await<bool>([&](const auto& done) {
    Post([&task, done] {
      task();
      done(true);
    });
  });
}

void Loop::Stop() {
  std::unique_ptr<Clock> clock;
  {
    const Lock lock(mutex_);
    clock = std::move(clock_);
  }
  if (clock == nullptr) return;
  Await<bool>(
      [&](const auto& done) { clock->After(absl::ZeroDuration(), [done] { done(true); }); });
}

void Bell::Set(bool& flag) {
  const std::scoped_lock lock(mutex_);
  flag = true;
  changed_.notify_all();
}

bool Bell::Wait(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, absl::ToChronoNanoseconds(timeout), [this] { return rung_ || stopped_; });
  rung_ = false;
  return !stopped_;
}

bool Bell::Sleep(absl::Duration time) {
  std::unique_lock lock(mutex_);
  if (time <= absl::ZeroDuration()) return !stopped_;
  return !changed_.wait_for(lock, absl::ToChronoNanoseconds(time), [this] { return stopped_; });
}

Pool::Pool(int threads) {
  while (threads-- > 0) threads_.emplace_back([this] { Work(); });
}

void Pool::Post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return;
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

void Pool::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
  tasks_.clear();
}

void Pool::Work() {
  while (true) {
    std::function<void()> task;
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return stopped_ || !tasks_.empty(); });
      if (stopped_) return;
      task = std::move(tasks_.front());
      tasks_.pop_front();
    }
    task();
  }
}

}  // namespace subgate::nats::js
