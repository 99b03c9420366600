// The fixture of the contract tests. They use only the Broker interface, so every backend runs
// them.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "server/broker/broker.h"
#include "tests/support/nats_server.h"
#include "tests/support/simulated_clock.h"
#include "wire/error.h"

namespace subgate::testing {

using Messages = std::vector<wire::OutgoingMessage>;
using Strings = std::vector<std::string>;

struct Backend {
  const char* name;
  // The backend runs on a NATS server, so messages reach subscribers asynchronously.
  bool on_nats;
};

// A publish that may not have completed.
struct PendingPublish {
  Flow flow;
  std::shared_future<absl::StatusOr<PublishResult>> future;

  bool is_done() const {
    return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  const absl::StatusOr<PublishResult>& result() const { return future.get(); }
};

class Subscriber {
 public:
  // Returns once the subscription is confirmed.
  Subscriber(Broker& broker, SubscribeOptions options);

  Subscription& operator*() { return *subscription_; }
  // Returns the queued messages, encoded. Drop notices are added to dropped_count().
  Strings DequeueEncoded();
  int64_t dropped_count() const { return dropped_count_; }
  // Like DequeueEncoded(), but returns the payloads.
  Strings DequeuePayloads();
  // Waits until at least `count` messages have arrived.
  Strings WaitForEncoded(size_t count);
  void Unsubscribe() { subscription_.reset(); }

 private:
  std::shared_ptr<std::atomic<int>> wake_count_ = std::make_shared<std::atomic<int>>();
  std::unique_ptr<Subscription> subscription_;
  int64_t dropped_count_ = 0;
};

wire::MessageView GetView(const std::string& encoded);

class Contract : public ::testing::TestWithParam<Backend> {
 protected:
  static constexpr size_t kBufferBytes = size_t{64} << 10;
  static constexpr size_t kBudgetBytes = size_t{4} << 20;

  Contract();
  ~Contract() override;

  Broker& broker() { return *broker_; }
  bool counts_receivers() { return broker().capabilities().counts_receivers; }
  void Reopen(size_t buffer_bytes = kBufferBytes);
  Batch MakeBatch(const Messages& messages);
  PendingPublish StartPublish(const Messages& messages, const PublishOptions& options = {});
  // Waits until every accepted message has reached its subscribers' queues.
  void WaitForDelivery();
  // Publishes, expects success, and waits for delivery.
  std::vector<MessageOutcome> Publish(const Messages& messages, const PublishOptions& options = {});
  // Waits for the result, and returns its error's reason.
  std::string GetPublishErrorReason(const Messages& messages, const PublishOptions& options);
  Subscriber Subscribe(SubscribeOptions options) { return {broker(), std::move(options)}; }

  MemoryBudget memory_{kBudgetBytes};
  metrics::Registry metrics_;
  SimulatedClock clock_;

 private:
  std::string directory_;
  std::list<NatsServer> nats_;
  std::unique_ptr<Broker> broker_;
};

// For backends that have the capability, and for those that declare that they lack it.
class PacingContract : public Contract {
  void SetUp() override { ASSERT_TRUE(broker().capabilities().paces_publishers); }
};
class UnpacedContract : public Contract {
  void SetUp() override { ASSERT_FALSE(broker().capabilities().paces_publishers); }
};
class CountingContract : public Contract {
  void SetUp() override { ASSERT_TRUE(broker().capabilities().counts_receivers); }
};
class UncountedContract : public Contract {
  void SetUp() override { ASSERT_FALSE(broker().capabilities().counts_receivers); }
};

}  // namespace subgate::testing
