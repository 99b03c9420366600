// The memory limits of the delivery windows.
#pragma once

#include <algorithm>
#include <cstdint>

namespace subgate::durable {

// A window's *weight* counts its ready, delayed and in-flight messages, plus an overhead for each
// row. Messages that wait for their key have separate limits, so they never stop the read-ahead.
struct WindowLimits {
  int64_t max_weight = int64_t{1} << 18;
  // While all windows together exceed `max_total_weight`, each is limited to `assured_weight`, or
  // to a multiple of the ready messages that its consumers need.
  int64_t max_total_weight = int64_t{1} << 20;
  int64_t assured_weight = 128;

  // The limits of waiting messages in memory: for one key, one window and all windows. A window
  // may exceed the last one while it has fewer than `assured_waiting`.
  int64_t max_waiting_per_key = 1024;
  int64_t max_waiting = int64_t{1} << 16;
  int64_t max_total_waiting = int64_t{1} << 18;
  int64_t assured_waiting = 64;
};

// The usage of all windows of one engine. Not thread-safe.
class WindowBudget {
 public:
  explicit WindowBudget(const WindowLimits& limits) : limits_(limits) {}

  void AddWeight(int64_t delta) { total_weight_ += delta; }
  void AddWaiting(int64_t delta) { total_waiting_ += delta; }

  // Returns the weight limit of a window whose consumers need `ready_target` ready messages.
  int64_t GetMaxWeight(int64_t ready_target) const {
    constexpr int64_t kAssuredWeightPerReadyMessage = 6;
    if (total_weight_ < limits_.max_total_weight) return limits_.max_weight;
    return std::max(limits_.assured_weight, kAssuredWeightPerReadyMessage * ready_target);
  }

  // Returns true if one more message may wait in memory, given the number that already wait for
  // its key and in its window.
  bool CanAddWaiting(int64_t key_waiting_count, int64_t window_waiting_count) const {
    if (key_waiting_count >= limits_.max_waiting_per_key) return false;
    if (window_waiting_count < limits_.assured_waiting) return true;
    return window_waiting_count < limits_.max_waiting && total_waiting_ < limits_.max_total_waiting;
  }

 private:
  const WindowLimits limits_;
  int64_t total_weight_ = 0;
  int64_t total_waiting_ = 0;
};

}  // namespace subgate::durable
