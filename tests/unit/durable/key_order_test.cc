// Per-key order while key queues spill to storage and are refilled.
#include <algorithm>
#include <random>

#include "gmock/gmock.h"
#include "server/durable/subscription.h"
#include "tests/unit/durable/memory_engine.h"

namespace subgate::durable {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Action = AckChange::Action;

constexpr WindowLimits kSmallLimits = {
    .max_waiting_per_key = 3, .max_waiting = 6, .assured_waiting = 0};

TEST(KeyOrderTest, SpilledMessagesLeaveMemoryAndDoNotStopTheReadAhead) {
  WindowLimits limits = kSmallLimits;
  limits.max_weight = 400;
  MemoryEngine engine({}, limits);
  // Each row has an unkeyed message that stays in flight, so no segment can be freed whole.
  std::vector<uint32_t> key_hashes(100, 1);
  key_hashes.back() = 0;
  std::vector<uint64_t> blocks;
  std::vector<uint64_t> expected = {1};
  for (int i = 0; i < 30; ++i) {
    blocks.push_back(engine.AppendRow(key_hashes));
    expected.push_back(blocks.back() + 99);
  }
  const auto consumer = engine.Attach(1000);
  EXPECT_EQ(GetSequences(engine.Receive(*consumer)), expected);
  for (const uint64_t block : blocks) EXPECT_FALSE(engine.IsRowInMemory(block));
}

TEST(KeyOrderTest, KeysProgressWithNoMemoryForWaitingMessages) {
  MemoryEngine engine({}, {.max_total_waiting = 0, .assured_waiting = 0});
  engine.AppendRow({1, 1, 2, 2, 1});
  const auto consumer = engine.Attach(10);
  const std::vector<std::vector<uint64_t>> expected_rounds = {{1, 3}, {2, 4}, {5}};
  for (const std::vector<uint64_t>& expected : expected_rounds) {
    const std::vector<TestDelivery> deliveries = engine.Receive(*consumer);
    EXPECT_EQ(GetSequences(deliveries), expected);
    for (const TestDelivery& delivery : deliveries) engine.Respond(delivery, Action::kAck);
  }
  EXPECT_THAT(engine.Receive(*consumer), IsEmpty());
  EXPECT_THAT(engine.rows(), IsEmpty());
}

TEST(KeyOrderTest, ALateAckRemovesASpilledMessage) {
  MemoryEngine engine({}, {.max_waiting_per_key = 0});
  engine.AppendRow({1});
  engine.AppendRow({1, 1});
  auto consumer = engine.Attach(10);
  engine.Respond(engine.Receive(*consumer).at(0), Action::kReject);
  const TestDelivery second = engine.Receive(*consumer).at(0);
  engine.RequeueDeadLetter(1);
  BeginLeaving(consumer->subscription());
  consumer = nullptr;

  consumer = engine.Attach(10);
  const TestDelivery first = engine.Receive(*consumer).at(0);
  EXPECT_EQ(first.sequence, 1);
  engine.Respond(second, Action::kAck);
  engine.RunStorageUntilIdle();
  engine.Respond(first, Action::kAck);
  EXPECT_THAT(GetSequences(engine.Receive(*consumer)), ElementsAre(3));
}

// Interleaves random operations with single storage steps, and checks them against a model.
class RandomKeyOrderTest : public ::testing::TestWithParam<int> {
 protected:
  static constexpr uint32_t kKeyCount = 6;

  struct PendingMessage {
    uint32_t key_hash;
    absl::Time redelivery_time = absl::InfinitePast();
    std::optional<TestDelivery> delivery = {};
  };

  void RunRandomOperation() {
    const size_t choice = PickBelow(100);
    if (choice < 8) return AppendRandomRow();
    if (choice < 40) return RespondToRandomDelivery();
    if (choice < 55) return PollConsumer();
    if (choice < 57) return engine_.clock().Advance(absl::Seconds(1));
    if (choice < 59) return VerifyProgress();
    if (choice < 60) return Reconnect();
    if (choice < 62 && requeues_) return RequeueDeadLetter();
    if (choice < 63 && requeues_) return ToggleOrdered();
    engine_.RunStorageStep();
  }

  void DrainBacklog() {
    while (!pending_.empty() && !HasFailure()) {
      engine_.clock().Advance(absl::Seconds(1));
      VerifyProgress();
      std::erase_if(pending_, [this](const auto& entry) {
        if (entry.second.delivery) engine_.Respond(*entry.second.delivery, Action::kAck);
        return entry.second.delivery.has_value();
      });
    }
    EXPECT_THAT(engine_.Receive(*consumer_), IsEmpty());
    EXPECT_THAT(engine_.rows(), IsEmpty());
  }

 private:
  size_t PickBelow(size_t limit) { return random_() % limit; }

  void AppendRandomRow() {
    std::vector<uint32_t> key_hashes(1 + PickBelow(8));
    for (uint32_t& key_hash : key_hashes) key_hash = PickBelow(2) == 0 ? 1 : PickBelow(kKeyCount);
    const uint64_t block = engine_.AppendRow(key_hashes);
    for (size_t i = 0; i < key_hashes.size(); ++i) pending_[block + i] = {key_hashes[i]};
  }

  void PollConsumer() {
    for (const TestDelivery& delivery : consumer_->Poll()) RecordDelivery(delivery);
  }

  void RecordDelivery(const TestDelivery& delivery) {
    PendingMessage& message = pending_.at(delivery.sequence);
    ASSERT_FALSE(message.delivery.has_value());
    ASSERT_LE(message.redelivery_time, engine_.clock().Now());
    for (const auto& [sequence, other] : pending_) {
      if (message.key_hash == 0 || other.key_hash != message.key_hash) continue;
      ASSERT_FALSE(other.delivery.has_value()) << sequence << " is still in flight";
      // Only a requeued message may be overtaken within its key.
      ASSERT_TRUE(sequence >= delivery.sequence || requeued_.contains(sequence)) << sequence;
    }
    message.delivery = delivery;
  }

  // Once the storage is idle, each key has a message in flight or one that is delayed.
  void VerifyProgress() {
    for (const TestDelivery& delivery : engine_.Receive(*consumer_)) RecordDelivery(delivery);
    std::set<uint32_t> busy_keys;
    const auto is_busy = [this](const PendingMessage& message) {
      return message.delivery || message.redelivery_time > engine_.clock().Now();
    };
    for (const auto& [sequence, message] : pending_) {
      if (message.key_hash != 0 && is_busy(message)) busy_keys.insert(message.key_hash);
    }
    for (const auto& [sequence, message] : pending_) {
      ASSERT_TRUE(is_busy(message) || busy_keys.contains(message.key_hash)) << sequence;
    }
  }

  void RespondToRandomDelivery() {
    std::vector<uint64_t> in_flight;
    for (const auto& [sequence, message] : pending_) {
      if (message.delivery) in_flight.push_back(sequence);
    }
    if (in_flight.empty()) return;
    const uint64_t sequence = in_flight[PickBelow(in_flight.size())];
    PendingMessage& message = pending_.at(sequence);
    const size_t choice = PickBelow(10);
    if (choice == 0) {
      engine_.Respond(*message.delivery, Action::kRelease, absl::Seconds(1));
      message.redelivery_time = engine_.clock().Now() + absl::Seconds(1);
      message.delivery.reset();
      return;
    }
    engine_.Respond(*message.delivery, choice == 1 ? Action::kReject : Action::kAck);
    pending_.erase(sequence);
  }

  void Reconnect() {
    BeginLeaving(consumer_->subscription());
    consumer_ = nullptr;
    for (auto& [sequence, message] : pending_) message.delivery.reset();
    consumer_ = engine_.Attach(kMaxInFlight);
  }

  void RequeueDeadLetter() {
    if (engine_.dead_letters().empty()) return;
    const auto [sequence, row] = *engine_.dead_letters().begin();
    engine_.RequeueDeadLetter(sequence);
    pending_[sequence] = {row.message.key_hash};
    requeued_.insert(sequence);
  }

  // This discards and rebuilds the key queues, and requeues the messages that are in flight.
  void ToggleOrdered() {
    engine_.SetOrdered(true);
    engine_.SetOrdered(false);
    for (auto& [sequence, message] : pending_) message.delivery.reset();
  }

  static constexpr int kMaxInFlight = 10'000;
  const bool requeues_ = GetParam() % 2 == 1;
  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
  MemoryEngine engine_{{.ack_wait = absl::Hours(1000)}, kSmallLimits};
  std::unique_ptr<MemoryConsumer> consumer_ = engine_.Attach(kMaxInFlight);
  std::map<uint64_t, PendingMessage> pending_;
  std::set<uint64_t> requeued_;
};

TEST_P(RandomKeyOrderTest, EachKeyIsDeliveredInOrderAndNoneIsBlocked) {
  for (int step = 0; step < 1500; ++step) {
    RunRandomOperation();
    ASSERT_FALSE(HasFailure()) << "at step " << step;
  }
  DrainBacklog();
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomKeyOrderTest, ::testing::Range(0, 12));

}  // namespace
}  // namespace subgate::durable
