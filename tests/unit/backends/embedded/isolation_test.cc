// A blocked key or a crashing message must not affect the other messages of a durable.
#include "tests/unit/backends/embedded/engine_fixture.h"

namespace subgate::testing {
namespace {

using absl::Seconds;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using IsolationTest = EngineTest;

// Publishes `count` copies of `message` in batches of up to 10,000.
void PublishCopies(EngineFixture& fixture, const TestMessage& message, int count) {
  for (; count > 0; count -= 10'000) fixture.Publish(std::vector(std::min(count, 10'000), message));
}

// Returns the messages that `consumer` receives until it has at least `count`.
std::vector<ReceivedMessage> ReceiveMessages(EngineFixture& fixture, TestConsumer& consumer,
                                             size_t count) {
  std::vector<ReceivedMessage> received;
  fixture.AdvanceUntil([&] {
    for (ReceivedMessage& message : consumer.Dequeue()) received.push_back(std::move(message));
    return received.size() >= count;
  });
  return received;
}

TEST_F(IsolationTest, LongKeyQueuesBlockNoOtherKeyInAnyDurable) {
  const Strings names = {"1", "2", "3", "4"};
  for (const std::string& name : names)
    CreateDurable({.name = name, .ack_wait = absl::Hours(10'000)});
  CreateDurable({.name = "fifth", .patterns = {"b"}, .ack_wait = absl::Hours(10'000)});
  PublishCopies(*this, {"hot", "k"}, 300'000);
  Publish({{"cold", "j"}});
  std::vector<std::unique_ptr<TestConsumer>> consumers;
  for (const std::string& name : names) {
    consumers.push_back(AttachConsumer(10, name));
    EXPECT_THAT(GetPayloads(ReceiveMessages(*this, *consumers.back(), 2)),
                ElementsAre("hot", "cold"));
  }

  PublishCopies(*this, {"failing", "k", "b"}, 500);
  PublishCopies(*this, {"healthy", "", "b"}, 1000);
  const auto consumer = AttachConsumer(2000, "fifth");
  EXPECT_EQ(std::ranges::count(GetPayloads(ReceiveMessages(*this, *consumer, 1001)), "healthy"),
            1000);
}

TEST_F(IsolationTest, ALongKeyQueueDrainsInOrderAcrossARestart) {
  CreateDurable();
  constexpr int kCount = 2500;
  std::vector<TestMessage> messages;
  for (int i = 0; i < kCount; ++i) {
    messages.push_back({std::to_string(i), "k"});
    if (i % 100 == 0) messages.push_back({"other"});
  }
  Publish(messages);
  auto consumer = AttachConsumer();
  std::vector<ReceivedMessage> others = ReceiveMessages(*this, *consumer, 1 + kCount / 100);
  Ack(others);
  for (int i = 1; i < kCount; ++i) {
    std::vector<ReceivedMessage> received = consumer->Poll();
    if (received.empty()) received = consumer->Dequeue();
    ASSERT_THAT(GetPayloads(received), ElementsAre(std::to_string(i)));
    Ack(received);
    if (i != 1200) continue;
    consumer = nullptr;
    Restart();
    consumer = AttachConsumer();
  }
  EXPECT_EQ(GetInfo().backlog_bytes, 0);
  EXPECT_EQ(CountMessageRows(), 0);
}

TEST_F(IsolationTest, OnlyTheMessageThatCrashesAConcurrentConsumerIsDeadLettered) {
  CreateDurable({.max_attempts = 3});
  Publish({{"1"}, {"2"}, {"3"}, {"4"}, {"poison"}});
  int crash_count = 0;
  std::unique_ptr<TestConsumer> consumer = AttachConsumer();
  AdvanceUntil([&] {
    const std::vector<ReceivedMessage> received = consumer->Dequeue();
    if (std::ranges::count(GetPayloads(received), "poison") == 0) {
      Ack(received);
    } else {
      ++crash_count;
      consumer = nullptr;
      Restart();
      consumer = AttachConsumer();
    }
    return GetInfo().backlog_count == 0;
  });
  ASSERT_EQ(ListDeadLetters().size(), 1);
  EXPECT_EQ(ParseMessage(ListDeadLetters()[0].message).data, "poison");
  EXPECT_EQ(crash_count, 4);
}

TEST_F(IsolationTest, RapidReconnectsDeadLetterNothing) {
  CreateDurable();
  PublishCopies(*this, {"good"}, 20);
  for (int i = 0; i < 200; ++i) {
    AttachConsumer()->Dequeue();
    clock.Advance(absl::Milliseconds(7));
  }
  EXPECT_EQ(GetInfo().dead_letter_count, 0);
  Advance(Seconds(2));
  EXPECT_EQ(ConsumeBacklog().size(), 20);
}

TEST_F(IsolationTest, OnlyTheFirstChargedDisconnectIsRetriedImmediately) {
  CreateDurable();
  Publish({{"x"}});
  EXPECT_EQ(AttachConsumer()->Dequeue().at(0).attempt, 1);
  EXPECT_EQ(AttachConsumer()->Dequeue().at(0).attempt, 2);
  const auto consumer = AttachConsumer();
  Advance(Seconds(1.5));
  EXPECT_THAT(consumer->Dequeue(), IsEmpty());
  Advance(Seconds(0.5));
  EXPECT_EQ(consumer->Dequeue().at(0).attempt, 3);
}

}  // namespace
}  // namespace subgate::testing
