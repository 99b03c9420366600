#include "server/frontends/grpc/admin_scheduler.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "wire/error.h"

namespace subgate {

AdminScheduler::~AdminScheduler() {
  std::vector<std::unique_ptr<EventLoop>> workers;  // Joined after the lock is released.
  const Lock lock(mutex_);
  stopping_ = true;
  workers.swap(workers_);
}

absl::Status AdminScheduler::Submit(const std::string& client_key, size_t bytes, Task task) {
  const Lock lock(mutex_);
  const size_t limit = options_.max_queued_bytes * (clients_.contains(client_key) ? 1 : 2);
  if (queued_bytes_ + bytes > limit) {
    return wire::Error(wire::Reason::kLimitReached,
                       absl::StrCat("the queue of AdminService calls has reached its limit of ",
                                    limit, " bytes; make fewer calls concurrently"));
  }
  queued_bytes_ += bytes;
  ClientState& client = clients_[client_key];
  client.waiting_tasks.push_back({client_key, bytes, std::move(task)});
  AdmitNextTask(client);
  StartReadyTasks();
  return absl::OkStatus();
}

void AdminScheduler::AdmitNextTask(ClientState& client) {
  if (client.waiting_tasks.empty() || client.admitted_count == options_.max_slots_per_client)
    return;
  ++client.admitted_count;
  ready_tasks_.push_back(std::move(client.waiting_tasks.front()));
  client.waiting_tasks.pop_front();
}

void AdminScheduler::StartReadyTasks() {
  while (!stopping_ && !ready_tasks_.empty() && used_slot_count_ < options_.max_slots) {
    if (idle_workers_.empty()) {
      if (workers_.size() == options_.max_threads) return;
      workers_.push_back(std::make_unique<EventLoop>());
      idle_workers_.push_back(workers_.back().get());
    }
    EventLoop& worker = *idle_workers_.back();
    idle_workers_.pop_back();
    ++used_slot_count_;
    worker.Post([this, &worker, task = std::move(ready_tasks_.front())] { RunTask(worker, task); });
    ready_tasks_.pop_front();
  }
}

void AdminScheduler::RunTask(EventLoop& worker, const QueuedTask& task) {
  task.run(ScopedHandle([this, client_key = task.client_key] { ReleaseSlot(client_key); }));
  const Lock lock(mutex_);
  queued_bytes_ -= task.bytes;
  idle_workers_.push_back(&worker);
  StartReadyTasks();
}

void AdminScheduler::ReleaseSlot(const std::string& client_key) {
  const Lock lock(mutex_);
  ClientState& client = clients_.at(client_key);
  --used_slot_count_;
  --client.admitted_count;
  AdmitNextTask(client);
  if (client.admitted_count == 0) clients_.erase(client_key);
  StartReadyTasks();
}

}  // namespace subgate
