#include "client/cpp/src/event_queue.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "subgate/client.h"

namespace subgate::client {
namespace {

using Clock = std::chrono::steady_clock;

// An event that arrives sooner than this was already queued, so its wait does not measure the
// interval between events.
constexpr std::chrono::microseconds kMinMeasuredWait(5);
// Busy polling starts after this many consecutive short waits, more than a single message causes.
constexpr int kShortWaitThreshold = 6;

std::atomic<Clock::duration> busy_poll_time(std::chrono::microseconds(100));

}  // namespace

void SetBusyPollTime(absl::Duration time) { busy_poll_time = absl::ToChronoNanoseconds(time); }

Completion EventQueue::Next() {
  const Clock::duration poll_time = busy_poll_time.load(std::memory_order_relaxed);
  const Clock::time_point start = Clock::now();
  const bool should_poll = consecutive_short_waits_ >= kShortWaitThreshold;
  while (should_poll && Clock::now() - start < poll_time) {
    if (const std::optional<Completion> completion = TryNext()) return *completion;
    std::this_thread::yield();
  }
  Completion completion;
  queue_.Next(&completion.tag, &completion.ok);
  if (const Clock::duration wait = Clock::now() - start; wait > kMinMeasuredWait) {
    consecutive_short_waits_ =
        wait < poll_time ? std::min(consecutive_short_waits_ + 1, kShortWaitThreshold) : 0;
  }
  return completion;
}

std::optional<Completion> EventQueue::TryNext() {
  Completion completion;
  const auto status =
      queue_.AsyncNext(&completion.tag, &completion.ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
  return status == grpc::CompletionQueue::GOT_EVENT ? std::optional(completion) : std::nullopt;
}

}  // namespace subgate::client
