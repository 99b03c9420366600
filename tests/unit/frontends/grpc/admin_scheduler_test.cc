#include "server/frontends/grpc/admin_scheduler.h"

#include <gtest/gtest.h>

#include <deque>
#include <future>

#include "wire/error.h"

namespace subgate {
namespace {

// Each task passes its slot to the test, which releases it by discarding the future's value.
std::future<ScopedHandle> SubmitTask(AdminScheduler& scheduler, const std::string& client_key) {
  const auto promise = std::make_shared<std::promise<ScopedHandle>>();
  std::future<ScopedHandle> future = promise->get_future();
  const auto task = [promise](ScopedHandle slot) { promise->set_value(std::move(slot)); };
  EXPECT_TRUE(scheduler.Submit(client_key, 1, task).ok());
  return future;
}

bool HasStarted(const std::future<ScopedHandle>& task) {
  return task.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

TEST(AdminScheduler, BacklogOfOneClientDoesNotDelayAnother) {
  AdminScheduler scheduler({.max_threads = 1, .max_slots_per_client = 1});
  ScopedHandle first_slot = SubmitTask(scheduler, "busy").get();
  std::future<ScopedHandle> second_task = SubmitTask(scheduler, "busy");
  // The only thread would have run `second_task` before this one.
  EXPECT_TRUE(SubmitTask(scheduler, "other").get());
  EXPECT_FALSE(HasStarted(second_task));
  first_slot.Reset();
  EXPECT_TRUE(second_task.get());
}

TEST(AdminScheduler, SlotsLimitTasksAcrossClientsInSubmissionOrder) {
  AdminScheduler scheduler({.max_slots = 1});
  std::deque<std::future<ScopedHandle>> tasks;
  for (int i = 0; i < 20; ++i) tasks.push_back(SubmitTask(scheduler, std::to_string(i)));
  for (; !tasks.empty(); tasks.pop_front()) {
    const ScopedHandle slot = tasks.front().get();
    for (size_t i = 1; i < tasks.size(); ++i) EXPECT_FALSE(HasStarted(tasks[i]));
  }
}

TEST(AdminScheduler, BlockedTaskDoesNotDelayOthers) {
  std::promise<void> unblock;
  AdminScheduler scheduler({.max_threads = 2});
  const auto blocked_task = [&](ScopedHandle /*slot*/) { unblock.get_future().wait(); };
  ASSERT_TRUE(scheduler.Submit("client", 1, blocked_task).ok());
  EXPECT_TRUE(SubmitTask(scheduler, "client").get());
  unblock.set_value();
}

TEST(AdminScheduler, FullQueueRejectsTheFloodingClientFirst) {
  AdminScheduler scheduler({.max_threads = 1, .max_slots_per_client = 1, .max_queued_bytes = 101});
  const auto empty_task = [](ScopedHandle /*slot*/) {};
  ScopedHandle slot = SubmitTask(scheduler, "flooder").get();
  EXPECT_TRUE(scheduler.Submit("flooder", 100, empty_task).ok());
  EXPECT_EQ(wire::ReasonOf(scheduler.Submit("flooder", 2, empty_task)), "LIMIT_REACHED");
  EXPECT_EQ(wire::ReasonOf(scheduler.Submit("large", 200, empty_task)), "LIMIT_REACHED");
  EXPECT_TRUE(scheduler.Submit("other", 2, empty_task).ok());

  slot.Reset();
  SubmitTask(scheduler, "barrier").get().Reset();
  EXPECT_TRUE(scheduler.Submit("large", 200, empty_task).ok());
}

}  // namespace
}  // namespace subgate
