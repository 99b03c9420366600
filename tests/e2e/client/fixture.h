// A fixture that runs the client library against a subgate-server process.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/types.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <filesystem>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "subgate/admin.h"
#include "subgate/client.h"

#define ASSERT_OK(status) ASSERT_EQ((status), absl::OkStatus())
#define EXPECT_OK(status) EXPECT_EQ((status), absl::OkStatus())

namespace subgate::client {

// Only a failing test waits this long.
constexpr std::chrono::seconds kTestTimeout(60);

template <typename Value>
Value ValueOrThrow(absl::StatusOr<Value> value) {
  if (!value.ok()) throw std::runtime_error(value.status().ToString());
  return *std::move(value);
}

// A thread-safe list that a test can wait on.
template <typename Item>
class Recorder {
 public:
  void Add(Item item) {
    const std::lock_guard lock(mutex_);
    items_.push_back(std::move(item));
    changed_.notify_all();
  }

  // Waits until `done(items)` is true, and returns the items.
  template <typename Predicate>
  std::vector<Item> WaitUntil(Predicate done) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, kTestTimeout, [&] { return done(items_); })) {
      throw std::runtime_error("timed out with " + std::to_string(items_.size()) + " items");
    }
    return items_;
  }
  std::vector<Item> WaitForCount(size_t count) {
    return WaitUntil([count](const auto& items) { return items.size() >= count; });
  }
  std::vector<Item> items() { return WaitForCount(0); }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Item> items_;
};

// Blocks the handlers that call Wait() until Release() is called.
class HandlerLatch {
 public:
  void Wait() {
    waiters_.Add(true);
    released_.WaitForCount(1);
  }
  void WaitForWaiters(size_t count = 1) { waiters_.WaitForCount(count); }
  void Release() { released_.Add(true); }

 private:
  Recorder<bool> waiters_;
  Recorder<bool> released_;
};

// Returns the strings "0", "1" and so on.
std::vector<std::string> MakeNumberStrings(size_t count);

class ClientTest : public testing::Test {
 protected:
  ClientTest();
  ~ClientTest() override;

  // The server has the same address and data directory on every start.
  void StartServer(const std::vector<std::string>& flags = {});
  void StopServer(int signal = SIGKILL);
  // Sends SIGSTOP. Connections stay open, and the server responds again after SIGCONT.
  void SuspendServer() const;
  void SignalServer(int signal) const { kill(server_pid_, signal); }

  // Starts the server on first use. Errors go to `errors_`.
  std::unique_ptr<Client> Connect(ClientOptions options = {});

  MessageHandler RecordData() {
    return [this](const Message& message) { received_.Add(std::string(message.data())); };
  }
  PublishCallback RecordStatus() {
    return [this](const absl::Status& status, bool) { statuses_.Add(status); };
  }

  const std::filesystem::path directory_;
  const std::string address_ = "unix:" + (directory_ / "socket").string();
  Recorder<std::string> received_;
  Recorder<absl::Status> statuses_;
  Recorder<absl::Status> errors_;

 private:
  pid_t server_pid_ = 0;
  bool started_ = false;
  std::thread log_reader_;
  std::string log_;
};

}  // namespace subgate::client
