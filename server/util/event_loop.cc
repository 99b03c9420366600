#include "server/util/event_loop.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <future>
#include <utility>
#include <vector>

#include "server/util/mutex.h"

namespace subgate {

// Collects tasks so that a burst wakes the loop once, and outlives the io_context.
class Executor::TaskQueue {
 public:
  explicit TaskQueue(boost::asio::io_context& context) : context_(&context) {}

  void Push(std::function<void()> task) {
    const Lock lock(mutex_);
    if (context_ == nullptr) return;
    tasks_.push_back(std::move(task));
    if (tasks_.size() == 1) boost::asio::post(*context_, [this] { RunTasks(); });
  }

  // Discards the queued tasks and all later ones.
  void Close() {
    std::vector<std::function<void()>> discarded;  // Destroyed after the lock is released.
    const Lock lock(mutex_);
    context_ = nullptr;
    discarded.swap(tasks_);
  }

 private:
  void RunTasks() {
    std::vector<std::function<void()>> tasks;
    {
      const Lock lock(mutex_);
      tasks.swap(tasks_);
    }
    for (const auto& task : tasks) task();
  }

  Mutex mutex_;
  boost::asio::io_context* context_ ABSL_GUARDED_BY(mutex_);  // Null after Close().
  std::vector<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
};

void Executor::operator()(std::function<void()> task) const { queue_->Push(std::move(task)); }

EventLoop::EventLoop() : context_(std::make_unique<boost::asio::io_context>(1)) {
  executor_.queue_ = std::make_shared<Executor::TaskQueue>(*context_);
  thread_ = std::thread([this] {
    const auto work_guard = boost::asio::make_work_guard(*context_);
    context_->run();
  });
}

EventLoop::~EventLoop() {
  context_->stop();
  thread_.join();
  executor_.queue_->Close();
}

void EventLoop::RunAndWait(const std::function<void()>& task) const {
  if (IsCurrentThread()) {
    task();
    return;
  }
  const auto done = std::make_shared<std::promise<void>>();
  std::future<void> finished = done->get_future();
  Post([&task, done] {
    task();
    done->set_value();
  });
  finished.wait();
}

}  // namespace subgate
