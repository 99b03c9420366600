#include "server/frontends/grpc/completion_queue_loop.h"

#include <grpc/support/time.h>
#include <pthread.h>

#include <chrono>
#include <ctime>
#include <optional>
#include <utility>

#include "server/frontends/grpc/busy_poll_policy.h"
#include "server/frontends/grpc/call.h"
#include "server/util/heap.h"

namespace subgate {
namespace {

using SteadyClock = std::chrono::steady_clock;

// A wake is deferred for at most this many events, or bytes of input.
constexpr size_t kMaxDeferredEvents = 128;
constexpr size_t kMaxDeferredInputBytes = size_t{32} << 10;
// A thread whose load is below kIdleLoad releases an allocator cache above kMaxIdleCacheBytes.
constexpr double kIdleLoad = 0.05;
constexpr size_t kMaxIdleCacheBytes = size_t{1} << 20;

struct LoopThreadState {
  std::vector<std::shared_ptr<Call>> deferred_wakes;
  // Both count from the last time that `deferred_wakes` ran.
  size_t event_count = 0;
  size_t input_bytes = 0;
  bool expects_prompt_response = false;
};
thread_local LoopThreadState* loop_thread_state = nullptr;

struct QueueEvent {
  grpc::CompletionQueue::NextStatus status = grpc::CompletionQueue::TIMEOUT;
  void* tag = nullptr;
  bool ok = false;
};

QueueEvent WaitForEvent(grpc::CompletionQueue& queue, gpr_timespec deadline) {
  QueueEvent event;
  event.status = queue.AsyncNext(&event.tag, &event.ok, deadline);
  return event;
}

QueueEvent PollEvent(grpc::CompletionQueue& queue) {
  return WaitForEvent(queue, gpr_inf_past(GPR_CLOCK_MONOTONIC));
}

// Measures the fraction of a core that the calling thread uses.
class LoadMeter {
 public:
  // Returns the load once per ThreadScaler::kReportInterval, and nullopt otherwise.
  std::optional<double> SampleLoad() {
    const auto now = SteadyClock::now();
    if (now - start_time_ < ThreadScaler::kReportInterval) return std::nullopt;
    const Seconds cpu_time = GetThreadCpuTime();
    const double load = (cpu_time - start_cpu_time_) / (now - start_time_);
    start_time_ = now;
    start_cpu_time_ = cpu_time;
    return load;
  }

  void ExcludeTime(SteadyClock::duration duration) { start_cpu_time_ += duration; }

 private:
  using Seconds = std::chrono::duration<double>;

  static Seconds GetThreadCpuTime() {
    timespec time = {};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  SteadyClock::time_point start_time_ = SteadyClock::now();
  Seconds start_cpu_time_ = GetThreadCpuTime();
};

// Polls `queue` for at most BusyPollPolicy::kPollDuration. The time does not count as load.
QueueEvent BusyPollEvent(grpc::CompletionQueue& queue, BusyPollPolicy& policy, LoadMeter& meter) {
  const auto start_time = SteadyClock::now();
  QueueEvent event = PollEvent(queue);
  // An event that was already queued says nothing about the peer's response time.
  if (event.status != grpc::CompletionQueue::TIMEOUT) return event;
  SteadyClock::duration elapsed;
  do {
    elapsed = SteadyClock::now() - start_time;
    if (elapsed >= BusyPollPolicy::kPollDuration) break;
    std::this_thread::yield();  // The peer may be waiting for this core.
    event = PollEvent(queue);
  } while (event.status == grpc::CompletionQueue::TIMEOUT);
  meter.ExcludeTime(elapsed);
  policy.Observe(event.status != grpc::CompletionQueue::TIMEOUT);
  loop_thread_state->expects_prompt_response = false;
  return event;
}

bool HasLargeThreadCache() { return heap::GetThreadCacheBytes() > kMaxIdleCacheBytes; }

// A thread that must stop or release its cache when it is idle wakes periodically to check.
gpr_timespec GetSleepDeadline(int thread_index) {
  if (thread_index == 0 && !HasLargeThreadCache()) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  return gpr_time_from_millis(ThreadScaler::kReportInterval.count(), GPR_TIMESPAN);
}

}  // namespace

CompletionQueueLoop::CompletionQueueLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue,
                                         int thread_count)
    : queue_(std::move(queue)), may_busy_poll_(thread_count > 1), scaler_(thread_count) {
  for (int i = 0; i < thread_count; ++i) {
    threads_.emplace_back(&CompletionQueueLoop::RunThread, this, i);
  }
}

CompletionQueueLoop::~CompletionQueueLoop() {
  queue_->Shutdown();
  scaler_.Shutdown();
  for (std::thread& thread : threads_) thread.join();
}

bool CompletionQueueLoop::IsLoopThread() { return loop_thread_state != nullptr; }

void CompletionQueueLoop::CountInputBytes(size_t bytes) {
  if (IsLoopThread()) loop_thread_state->input_bytes += bytes;
}

void CompletionQueueLoop::ExpectPromptResponse() {
  if (IsLoopThread()) loop_thread_state->expects_prompt_response = true;
}

void CompletionQueueLoop::DeferWake(std::shared_ptr<Call> call) {
  if (IsLoopThread()) {
    loop_thread_state->deferred_wakes.push_back(std::move(call));
    return;
  }
  const Lock lock(mutex_);
  external_wakes_.push_back(std::move(call));
  if (external_wakes_.size() == 1) {
    alarm_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), static_cast<CompletionTag*>(this));
  }
}

void CompletionQueueLoop::OnComplete(bool /*ok*/) {
  const Lock lock(mutex_);
  for (std::shared_ptr<Call>& call : external_wakes_) {
    loop_thread_state->deferred_wakes.push_back(std::move(call));
  }
  external_wakes_.clear();
}

void CompletionQueueLoop::RunThread(int thread_index) {
  pthread_setname_np(pthread_self(), "subgate-grpc");
  LoopThreadState state;
  loop_thread_state = &state;
  while (scaler_.WaitUntilActive(thread_index)) {
    if (!HandleEvents(thread_index)) break;
    heap::ReleaseThreadCache();
  }
  loop_thread_state = nullptr;
}

bool CompletionQueueLoop::HandleEvents(int thread_index) {
  LoopThreadState& state = *loop_thread_state;
  std::vector<std::shared_ptr<Call>> due_wakes;
  LoadMeter meter;
  BusyPollPolicy poll_policy;
  while (thread_index < scaler_.active_count() || !state.deferred_wakes.empty()) {
    QueueEvent event;
    if (!state.deferred_wakes.empty()) {
      event = PollEvent(*queue_);
    } else if (state.expects_prompt_response && may_busy_poll_ && poll_policy.ShouldPoll()) {
      event = BusyPollEvent(*queue_, poll_policy, meter);
    } else {
      state.expects_prompt_response = false;
      event = WaitForEvent(*queue_, GetSleepDeadline(thread_index));
    }
    if (event.status == grpc::CompletionQueue::SHUTDOWN) return false;
    if (event.status == grpc::CompletionQueue::GOT_EVENT) {
      static_cast<CompletionTag*>(event.tag)->OnComplete(event.ok);
      ++state.event_count;
      if (!state.deferred_wakes.empty() && state.event_count < kMaxDeferredEvents &&
          state.input_bytes < kMaxDeferredInputBytes) {
        continue;
      }
    }

    due_wakes.swap(state.deferred_wakes);
    state.event_count = 0;
    state.input_bytes = 0;
    for (const std::shared_ptr<Call>& call : due_wakes) call->RunDeferredWake();
    due_wakes.clear();
    if (const std::optional<double> load = meter.SampleLoad()) {
      scaler_.ReportLoad(thread_index, *load);
      if (*load < kIdleLoad && HasLargeThreadCache()) heap::ReleaseThreadCache();
    }
  }
  return true;
}

}  // namespace subgate
