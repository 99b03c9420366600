// Runs the blocking work of AdminService calls on a bounded pool of threads.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/util/event_loop.h"
#include "server/util/mutex.h"
#include "server/util/scoped_handle.h"

namespace subgate {

// A task starts when a thread and a slot are free. It keeps the slot until its response is written,
// which bounds the memory of unread responses. Each client has its own queue and a share of the
// slots, so its backlog does not delay other clients. Thread-safe.
class AdminScheduler {
 public:
  struct Options {
    size_t max_threads = 16;
    size_t max_slots = 64;
    size_t max_slots_per_client = 8;
    // A client without other tasks may use twice as much, so that a flood does not lock it out.
    size_t max_queued_bytes = size_t{16} << 20;
  };
  // Runs on a thread of the pool. `slot` must be released before the scheduler is destroyed, unless
  // the task itself releases it.
  using Task = std::function<void(ScopedHandle slot)>;

  explicit AdminScheduler(const Options& options) : options_(options) {}
  // Waits for the running tasks and discards the others.
  ~AdminScheduler();

  // Queues `task`, which holds `bytes` of memory. Returns LIMIT_REACHED if the queues are full.
  absl::Status Submit(const std::string& client_key, size_t bytes, Task task);

 private:
  struct QueuedTask {
    std::string client_key;
    size_t bytes;
    Task run;
  };
  struct ClientState {
    size_t admitted_count = 0;  // Its tasks that are in `ready_tasks_` or hold a slot.
    std::deque<QueuedTask> waiting_tasks;
  };

  void AdmitNextTask(ClientState& client) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartReadyTasks() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunTask(EventLoop& worker, const QueuedTask& task);
  void ReleaseSlot(const std::string& client_key);

  const Options options_;
  Mutex mutex_;
  std::map<std::string, ClientState> clients_ ABSL_GUARDED_BY(mutex_);
  std::deque<QueuedTask> ready_tasks_ ABSL_GUARDED_BY(mutex_);
  size_t queued_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t used_slot_count_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::unique_ptr<EventLoop>> workers_ ABSL_GUARDED_BY(mutex_);  // Created on demand.
  std::vector<EventLoop*> idle_workers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace subgate
