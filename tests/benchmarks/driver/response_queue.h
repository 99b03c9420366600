// Passes a server's responses from the reader thread to the requesting thread.
#pragma once

#include <condition_variable>
#include <mutex>
#include <queue>
#include <string>
#include <string_view>

namespace subgate::bench {

class ResponseQueue {
 public:
  void Push(std::string_view response) {
    const std::lock_guard lock(mutex_);
    responses_.emplace(response);
    not_empty_.notify_one();
  }

  std::string Pop() {
    std::unique_lock lock(mutex_);
    not_empty_.wait(lock, [this] { return !responses_.empty(); });
    std::string response = std::move(responses_.front());
    responses_.pop();
    return response;
  }

 private:
  std::mutex mutex_;
  std::condition_variable not_empty_;
  std::queue<std::string> responses_;
};

}  // namespace subgate::bench
