#include <algorithm>
#include <atomic>
#include <future>

#include "tests/e2e/client/fixture.h"

namespace subgate::client {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class SubscribeTest : public ClientTest {
 protected:
  // Gaps go to `gaps_`, and to `received_` as "gap".
  SubscribeOptions WithGapRecorder(SubscribeOptions options) {
    options.on_gap = [this](const Gap& gap) {
      received_.Add("gap");
      gaps_.Add(gap);
    };
    return options;
  }

  Recorder<Gap> gaps_;
  HandlerLatch latch_;
};

TEST_F(SubscribeTest, RejectsInvalidOptions) {
  StartServer({"--max-patterns=2"});
  const auto client = Connect();
  EXPECT_EQ(ReasonOf(client->Subscribe("a.>.b", RecordData()).status()), "INVALID_SUBJECT");
  EXPECT_TRUE(
      absl::IsInvalidArgument(client->Subscribe(SubscribeOptions(), RecordData()).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(
      client->Subscribe({.subjects = {"a"}, .queue_group = "a b"}, RecordData()).status()));
  EXPECT_EQ(ReasonOf(client->Subscribe({.subjects = {"a", "b", "c"}}, RecordData()).status()),
            "LIMIT_REACHED");
  EXPECT_THAT(errors_.items(), testing::IsEmpty());
}

TEST_F(SubscribeTest, QueueGroupReceivesEachMessageOnce) {
  const auto client = Connect();
  const SubscribeOptions options = {.subjects = {"a"}, .queue_group = "q"};
  const std::array members = {ValueOrThrow(client->Subscribe(options, RecordData())),
                              ValueOrThrow(client->Subscribe(options, RecordData()))};
  for (const std::string& number : MakeNumberStrings(100)) {
    EXPECT_EQ(
        ValueOrThrow(client->PublishConfirmed({.subject = "a", .data = number})).receiver_count, 1);
  }
  EXPECT_THAT(received_.WaitForCount(100),
              testing::UnorderedElementsAreArray(MakeNumberStrings(100)));
}

TEST_F(SubscribeTest, MaxMessagesEndsSubscriptionMidBatch) {
  const auto client = Connect();
  Subscription subscription =
      ValueOrThrow(client->Subscribe({.subjects = {"a"}, .max_messages = 3}, RecordData()));
  ValueOrThrow(client->PublishBatch(std::vector<OutgoingMessage>(10, {.subject = "a"})));
  EXPECT_OK(subscription.Wait());
  EXPECT_EQ(received_.items().size(), 3);
}

TEST_F(SubscribeTest, RestartGapIsReportedInOrder) {
  const auto client = Connect();
  const Subscription subscription =
      ValueOrThrow(client->Subscribe(WithGapRecorder({{"a"}}), RecordData()));
  size_t count = 0;
  for (const int signal : {SIGKILL, SIGTERM}) {
    ASSERT_OK(client->Publish("a", "before"));
    received_.WaitForCount(++count);
    ASSERT_OK(client->Flush());
    StopServer(signal);
    StartServer();
    received_.WaitForCount(++count);
  }
  ASSERT_OK(client->Publish("a", "after"));
  EXPECT_THAT(received_.WaitForCount(5), ElementsAre("before", "gap", "before", "gap", "after"));
  EXPECT_EQ(gaps_.WaitForCount(2)[1].cause, Gap::Cause::kReconnected);
}

TEST_F(SubscribeTest, GapWithoutHandlerIsReportedAsDataLoss) {
  const auto client = Connect();
  const Subscription subscription = ValueOrThrow(client->Subscribe("a", RecordData()));
  StopServer();
  EXPECT_TRUE(absl::IsUnavailable(errors_.WaitForCount(1)[0]));
  StartServer();
  EXPECT_TRUE(absl::IsDataLoss(errors_.WaitForCount(2)[1]));
}

TEST_F(SubscribeTest, ReconnectsAfterHeartbeatTimeout) {
  StartServer({"--heartbeat=20ms"});
  const auto client = Connect({.heartbeat_timeout = absl::Milliseconds(400)});
  const Subscription subscription =
      ValueOrThrow(client->Subscribe(WithGapRecorder({{"a"}}), RecordData()));
  SuspendServer();
  EXPECT_THAT(errors_.WaitForCount(1)[0].ToString(), HasSubstr("sent nothing for 400ms"));
  SignalServer(SIGCONT);
  EXPECT_EQ(gaps_.WaitForCount(1)[0].cause, Gap::Cause::kReconnected);
}

TEST_F(SubscribeTest, DroppedMessagesAreCounted) {
  constexpr int kCount = 400;
  StartServer({"--subscriber-buffer=1MiB"});
  const auto client = Connect();
  int64_t handled = 0;
  const Subscription subscription = ValueOrThrow(client->Subscribe(
      WithGapRecorder({.subjects = {"a"}, .drop_oldest = true}), [&](const Message& message) {
        latch_.Wait();
        ++handled;
        if (message.data() == "last") statuses_.Add({});
      }));
  for (int i = 1; i < kCount; ++i) ASSERT_OK(client->Publish("a", std::string(50'000, 'x')));
  ASSERT_OK(client->Publish("a", "last"));
  ASSERT_OK(client->Flush());
  latch_.Release();
  statuses_.WaitForCount(1);
  int64_t dropped = 0;
  for (const Gap& gap : gaps_.items()) dropped += gap.dropped_count;
  EXPECT_GT(dropped, 0);
  EXPECT_EQ(handled + dropped, kCount);
}

TEST_F(SubscribeTest, BlockedHandlerPacesPublishesButNotRepliesUntilEvicted) {
  StartServer({"--subscriber-buffer=1MiB"});
  const auto client = Connect();
  const Subscription stuck = ValueOrThrow(
      client->Subscribe(WithGapRecorder({{"a"}}), [&](const Message&) { latch_.Wait(); }));
  const Subscription responder =
      ValueOrThrow(client->Respond("ping", [](const Message&) { return "pong"; }));
  // This fits in the client's publish buffer, but not in the subscription's buffers.
  for (int i = 0; i < 80; ++i) ASSERT_OK(client->Publish("a", std::string(50'000, 'x')));
  latch_.WaitForWaiters();
  EXPECT_TRUE(absl::IsDeadlineExceeded(client->Flush(absl::Milliseconds(200))));
  EXPECT_EQ(ValueOrThrow(client->Request("ping", "", absl::Seconds(3))).data(), "pong");

  ASSERT_OK(client->Flush());  // Returns once the gateway evicts the subscriber.
  latch_.Release();
  EXPECT_EQ(gaps_.WaitForCount(1)[0].cause, Gap::Cause::kTooSlow);
}

TEST_F(SubscribeTest, BlockedHandlersDoNotBlockOtherSubscriptions) {
  const auto client = Connect();
  std::vector<Subscription> blocked(20);
  for (Subscription& subscription : blocked) {
    subscription = ValueOrThrow(client->Subscribe("a", [&](const Message&) {
      EXPECT_OK(client->Publish("b", "sent before blocking"));
      latch_.Wait();
    }));
  }
  const Subscription unblocked = ValueOrThrow(client->Subscribe("b", RecordData()));
  ASSERT_OK(client->Publish("a", ""));
  latch_.WaitForWaiters(blocked.size());
  EXPECT_EQ(received_.WaitForCount(blocked.size()).size(), blocked.size());
  latch_.Release();
}

TEST_F(SubscribeTest, UnsubscribeWaitsForTheRunningHandlerAndStartsNoOther) {
  const auto client = Connect();
  const auto captured = std::make_shared<int>();
  Subscription subscription =
      ValueOrThrow(client->Subscribe("a", [&, captured](const Message& message) {
        latch_.Wait();
        RecordData()(message);
      }));
  ValueOrThrow(client->PublishBatch(std::vector<OutgoingMessage>(5, {.subject = "a"})));
  latch_.WaitForWaiters();
  const auto done = std::async(std::launch::async, [&] { subscription.Unsubscribe(); });
  while (ValueOrThrow(client->PublishConfirmed({.subject = "a"})).receiver_count != 0) {
  }
  EXPECT_EQ(done.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  latch_.Release();
  done.wait();
  EXPECT_EQ(received_.items().size(), 1);
  EXPECT_EQ(captured.use_count(), 1);
}

TEST_F(SubscribeTest, HandlersCanUnsubscribeThemselvesAndEachOther) {
  const auto client = Connect();
  std::array<Subscription, 2> pair;
  for (Subscription& subscription : pair) {
    subscription = ValueOrThrow(client->Subscribe("a", [&](const Message&) {
      latch_.Wait();
      for (Subscription& any : pair) any.Unsubscribe();
    }));
  }
  ASSERT_OK(client->Publish("a", ""));
  latch_.WaitForWaiters(2);
  latch_.Release();
  for (Subscription& subscription : pair) EXPECT_OK(subscription.Wait());
}

TEST_F(SubscribeTest, HandlerCanMakeEveryBlockingCall) {
  const auto client = Connect();
  const Subscription outer = ValueOrThrow(client->Subscribe("outer", [&](const Message&) {
    const Subscription responder =
        ValueOrThrow(client->Respond("ping", [](const Message&) { return "pong"; }));
    ValueOrThrow(client->PublishConfirmed({.subject = "b"}));
    EXPECT_OK(client->Publish("b", ""));
    EXPECT_OK(client->Flush());
    RecordData()(ValueOrThrow(client->Request("ping", "")));
  }));
  ASSERT_OK(client->Publish("outer", ""));
  EXPECT_THAT(received_.WaitForCount(1), ElementsAre("pong"));
}

TEST_F(SubscribeTest, HandlerExceptionIsReportedAndDeliveryContinues) {
  const auto client = Connect();
  const Subscription subscription =
      ValueOrThrow(client->Subscribe("a", [&](const Message& message) {
        if (message.data().empty()) throw std::runtime_error("no data");
        RecordData()(message);
      }));
  ValueOrThrow(client->PublishBatch(std::vector<OutgoingMessage>{{"a", ""}, {"a", "next"}}));
  EXPECT_THAT(received_.WaitForCount(1), ElementsAre("next"));
  EXPECT_THAT(errors_.items().at(0).ToString(), HasSubstr("no data"));
}

TEST_F(SubscribeTest, SubscriptionCanOutliveClientAndGateway) {
  auto client = Connect();
  Subscription subscription = ValueOrThrow(client->Subscribe("a", RecordData()));
  StopServer();
  errors_.WaitForCount(1);
  client.reset();
  EXPECT_OK(subscription.Wait());
}

TEST_F(SubscribeTest, SubscribeTimesOutWithoutGateway) {
  const auto client = Connect({.timeout = absl::Seconds(1)});
  StopServer();
  EXPECT_TRUE(absl::IsUnavailable(client->Subscribe("a", RecordData()).status()));
}

TEST_F(SubscribeTest, SupportsClientAndSubscriptionChurnUnderLoad) {
  const auto publisher = Connect();
  std::atomic<int> running_count = 3;
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&] {
      for (int round = 0; round < 20; ++round) {
        const auto client = Connect();
        Recorder<bool> deliveries;
        const Subscription subscription =
            ValueOrThrow(client->Subscribe("a", [&](const Message&) { deliveries.Add(true); }));
        deliveries.WaitForCount(1);
      }
      --running_count;
    });
  }
  while (running_count > 0) {
    for (int i = 0; i < 20; ++i) EXPECT_OK(publisher->Publish("a", "x"));
    EXPECT_OK(publisher->Flush());
  }
  EXPECT_THAT(errors_.items(), testing::IsEmpty());
}

}  // namespace
}  // namespace subgate::client
