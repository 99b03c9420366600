// Counts outstanding callbacks, so that their owner can wait for them before it is destroyed.
#pragma once

#include <atomic>

namespace subgate::nats {

// Thread-safe. A caller of Decrement() must keep the counter alive until the call returns.
class CallbackCounter {
 public:
  void Increment() { ++count_; }
  void Decrement() {
    if (count_.fetch_sub(1) == 1) count_.notify_all();
  }
  void WaitForZero() const {
    for (int count = count_; count != 0; count = count_) count_.wait(count);
  }

 private:
  std::atomic<int> count_ = 0;
};

}  // namespace subgate::nats
