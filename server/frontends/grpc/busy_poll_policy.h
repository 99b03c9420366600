// Decides whether a thread busy-polls for the next event instead of sleeping.
#pragma once

#include <algorithm>
#include <chrono>

namespace subgate {

// A nearby peer responds in less time than a core takes to sleep and wake up. For a slower peer,
// polling only wastes CPU time, so each consecutive miss doubles the number of skipped polls.
class BusyPollPolicy {
 public:
  static constexpr std::chrono::microseconds kPollDuration{100};

  // Returns true if the caller should busy-poll. It must then call Observe() with whether an event
  // arrived within kPollDuration.
  bool ShouldPoll() {
    if (remaining_skips_ == 0) return true;
    --remaining_skips_;
    return false;
  }

  void Observe(bool event_arrived) {
    remaining_skips_ = event_arrived ? 0 : skips_per_miss_;
    skips_per_miss_ = event_arrived ? 0 : std::min(2 * skips_per_miss_ + 1, kMaxSkips);
  }

 private:
  static constexpr int kMaxSkips = 127;

  int remaining_skips_ = 0;
  int skips_per_miss_ = 0;
};

}  // namespace subgate
