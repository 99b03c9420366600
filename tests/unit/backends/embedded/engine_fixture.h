// A durable engine in a temporary directory, on a simulated clock and a faulty disk.
#pragma once

#include <atomic>
#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "server/backends/embedded/durable_engine.h"
#include "tests/support/simulated_clock.h"
#include "tests/unit/backends/embedded/faulty_disk.h"
#include "wire/error.h"

namespace subgate::testing {

using Action = AckChange::Action;
using Strings = std::vector<std::string>;

struct TestMessage {
  std::string data;
  std::string key = {};
  std::string subject = "a";
};

struct ReceivedMessage {
  std::string data;
  std::string ack_id;
  int64_t sequence = 0;
  int attempt = 0;
  absl::Time publish_time;
};

ReceivedMessage ParseMessage(std::string_view message);
Strings GetPayloads(const std::vector<ReceivedMessage>& messages);

// An exception fails the test, also from inside a helper.
void ThrowIfError(const absl::Status& status);
template <typename Value>
Value ValueOrThrow(absl::StatusOr<Value> value) {
  ThrowIfError(value.status());
  return *std::move(value);
}

MATCHER_P2(FailsWith, reason, substring, "") {
  return wire::HasReason(arg, reason) && arg.message().find(substring) != std::string::npos;
}

class EngineFixture;

// Like a frontend, it dequeues only after a delivery or a wake-up, so tests detect a lost wake-up.
class TestConsumer {
 public:
  TestConsumer(EngineFixture& fixture, const SubscribeOptions& options);

  // Returns all messages that it can receive now.
  std::vector<ReceivedMessage> Dequeue();
  // Like Dequeue(), but does not wait for the storage thread.
  std::vector<ReceivedMessage> Poll();
  absl::Status ended() const { return subscription_->ended(); }

 private:
  EngineFixture& fixture_;
  std::shared_ptr<std::atomic<bool>> is_woken_ = std::make_shared<std::atomic<bool>>(true);
  std::unique_ptr<Subscription> subscription_;
};

class EngineFixture {
 public:
  EngineFixture();
  ~EngineFixture();

  absl::Status TryOpen();
  void Close() { engine.reset(); }
  void Restart();
  Durables& durables() const { return engine->durables(); }

  // The defaults are the name "d" and the subject "a".
  void CreateDurable(DurableConfig config = {});
  DurableInfo GetInfo(const std::string& name = "d") const {
    return ValueOrThrow(durables().Get(name));
  }
  std::unique_ptr<TestConsumer> AttachConsumer(int max_in_flight = 1000,
                                               const std::string& name = "d");

  Batch MakeBatch(const std::vector<TestMessage>& messages);
  std::future<absl::Status> StartPublish(const std::vector<TestMessage>& messages,
                                         std::string fingerprints = {});
  absl::Status TryPublish(const std::vector<TestMessage>& messages, std::string fingerprints = {}) {
    return StartPublish(messages, std::move(fingerprints)).get();
  }
  void Publish(const std::vector<TestMessage>& messages) { ThrowIfError(TryPublish(messages)); }
  // Returns once the messages are stored.
  std::future<std::vector<Confirmation>> PublishAndWait(const std::vector<TestMessage>& messages,
                                                        const WaitFor& wait_for);

  absl::StatusOr<std::vector<AckFailure>> ApplyAckChanges(
      const std::vector<AckChange>& changes, std::optional<std::string_view> owner = {}) const;
  // Applies one AckChange and returns its status.
  absl::Status Respond(const ReceivedMessage& message, Action action,
                       std::optional<absl::Duration> delay = {},
                       std::string_view reason = {}) const;
  absl::Status TryAck(const std::vector<ReceivedMessage>& messages) const;
  void Ack(const std::vector<ReceivedMessage>& messages) const { ThrowIfError(TryAck(messages)); }
  // Acknowledges the whole backlog and returns its payloads.
  Strings ConsumeBacklog(const std::string& name = "d");
  std::vector<DeadLetter> ListDeadLetters(const std::string& name = "d") const;

  // Waits until the storage thread has finished its pending single-step work.
  void WaitForStorage() const;
  void Advance(absl::Duration duration);
  // Advances the clock one second at a time until `condition` is true.
  void AdvanceUntil(const std::function<bool()>& condition);

  Strings ReadFingerprints() const;
  double GetMetric(const std::string& name) const;
  uint64_t GetDiskBytes() const;
  // Closes the engine, and counts the rows that contain or refer to messages.
  int CountMessageRows();

  const std::filesystem::path directory;
  SimulatedClock clock;
  MemoryBudget memory{size_t{1} << 30};
  metrics::Registry metrics;
  const Environment environment{clock, memory, metrics, {}};
  const std::shared_ptr<FaultyDisk> disk = FaultyDisk::Create();
  BackendOptions options;
  std::vector<Batch> events;  // Read it after WaitForStorage().
  std::unique_ptr<DurableEngine> engine;
};

class EngineTest : public ::testing::Test, public EngineFixture {
 protected:
  EngineTest() { ThrowIfError(TryOpen()); }
};

}  // namespace subgate::testing
