// The server's one executor type: a thread that runs an Asio io_context.
#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace boost::asio {
class io_context;
}

namespace subgate {

// Posts tasks to an EventLoop. A task never runs inside the call. An executor may outlive its loop,
// and then discards the tasks. Copyable and thread-safe.
class Executor {
 public:
  void operator()(std::function<void()> task) const;

 private:
  friend class EventLoop;
  class TaskQueue;
  std::shared_ptr<TaskQueue> queue_;
};

// Runs tasks in the order in which they were posted. It must outlive the sockets and timers that
// use its context, and a loop that has any must not run tasks that block.
class EventLoop {
 public:
  // Starts the thread.
  EventLoop();
  // Joins the thread and discards the tasks that have not started.
  ~EventLoop();

  const Executor& executor() const { return executor_; }
  void Post(std::function<void()> task) const { executor_(std::move(task)); }
  // Runs `task` on the loop and waits for it. On the loop's own thread, runs it inline.
  void RunAndWait(const std::function<void()>& task) const;
  bool IsCurrentThread() const { return std::this_thread::get_id() == thread_.get_id(); }

  boost::asio::io_context& context() { return *context_; }

 private:
  std::unique_ptr<boost::asio::io_context> context_;
  Executor executor_;
  std::thread thread_;
};

}  // namespace subgate
