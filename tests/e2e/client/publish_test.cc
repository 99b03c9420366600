#include <future>

#include "tests/e2e/client/fixture.h"

namespace subgate::client {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using PublishTest = ClientTest;

TEST_F(PublishTest, ConnectErrorNamesUnreachableAddress) {
  const absl::Status status = Client::Connect({.address = address_}).status();
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_THAT(status.ToString(), HasSubstr(address_));
  EXPECT_TRUE(absl::IsInvalidArgument(
      Client::Connect({.address = address_, .token = "two\nlines"}).status()));
}

TEST_F(PublishTest, DeliversEveryField) {
  const auto client = Connect();
  Recorder<OwnedMessage> messages;
  const Subscription subscription = ValueOrThrow(client->Subscribe(
      "a.*", [&](const Message& message) { messages.Add(OwnedMessage(message)); }));
  const std::vector<Header> headers = {{"Trace", "7"}, {"empty", ""}};
  const std::string data("\0\xff", 2);
  ASSERT_OK(client->Publish({"a.b", data, headers, "id", "key", "text/plain", "answers"}));

  const OwnedMessage message = messages.WaitForCount(1).front();
  EXPECT_EQ(message.subject(), "a.b");
  EXPECT_EQ(message.data(), data);
  EXPECT_EQ(message.headers(), headers);
  EXPECT_EQ(message.id(), "id");
  EXPECT_EQ(message.key(), "key");
  EXPECT_EQ(message.content_type(), "text/plain");
  EXPECT_EQ(message.reply_to(), "answers");
}

TEST_F(PublishTest, PreservesPerThreadOrderWithSmallBuffer) {
  constexpr size_t kMessagesPerThread = 20'000;
  const auto client = Connect({.publish_buffer_bytes = 1000});
  std::array<std::vector<std::string>, 3> received_data;
  Subscription subscription = ValueOrThrow(client->Subscribe(
      {.subjects = {"*"}, .max_messages = received_data.size() * kMessagesPerThread},
      [&](const Message& message) {
        received_data.at(message.subject().size() - 1).emplace_back(message.data());
      }));
  std::vector<std::jthread> threads;
  for (const char* subject : {"a", "aa", "aaa"}) {
    threads.emplace_back([&, subject] {
      for (const std::string& number : MakeNumberStrings(kMessagesPerThread))
        ASSERT_OK(client->Publish(subject, number));
    });
  }
  ASSERT_OK(subscription.Wait());
  for (const auto& messages : received_data)
    EXPECT_TRUE(messages == MakeNumberStrings(kMessagesPerThread));
}

TEST_F(PublishTest, PreservesOrderOfLargeAndConfirmedMessages) {
  const auto client = Connect();
  const Subscription subscription = ValueOrThrow(client->Subscribe("a", RecordData()));
  const std::vector<std::string> bodies = {"", std::string(1 << 20, 'x'), "small",
                                           std::string(300'000, 'y'), "last"};
  for (size_t i = 0; i < 4; ++i) ASSERT_OK(client->Publish("a", bodies[i]));
  EXPECT_EQ(ValueOrThrow(client->PublishConfirmed({.subject = "a", .data = "last"})).receiver_count,
            1);
  EXPECT_TRUE(received_.WaitForCount(5) == bodies);
}

TEST_F(PublishTest, DestructorFlushesBuffer) {
  const auto listener = Connect();
  const Subscription subscription = ValueOrThrow(listener->Subscribe("a", RecordData()));
  {
    const auto client = Connect();
    for (const std::string& number : MakeNumberStrings(1000))
      ASSERT_OK(client->Publish("a", number));
  }
  EXPECT_EQ(received_.WaitForCount(1000), MakeNumberStrings(1000));
}

TEST_F(PublishTest, RejectsInvalidMessageSynchronously) {
  const auto client = Connect();
  const std::vector<Header> headers = {{"name", "\xff"}};
  EXPECT_EQ(ReasonOf(client->Publish("", "")), "INVALID_SUBJECT");
  EXPECT_EQ(ReasonOf(client->Publish("a.*", "")), "INVALID_SUBJECT");
  EXPECT_EQ(ReasonOf(client->Publish("$SUBGATE.a", "")), "RESERVED_SUBJECT");
  EXPECT_EQ(ReasonOf(client->Publish({.subject = "a", .headers = headers})), "INVALID_ARGUMENT");
  EXPECT_EQ(ReasonOf(client->Publish({.subject = "a", .id = std::string(1025, 'x')})),
            "MESSAGE_TOO_LARGE");
  EXPECT_EQ(ReasonOf(client->Publish({.subject = "a", .reply_to = "a b"})), "INVALID_SUBJECT");
  ASSERT_OK(client->Publish("a", ""));
  EXPECT_OK(client->Flush());
}

TEST_F(PublishTest, OversizedMessageFailsAloneAndIsReportedOnce) {
  StartServer({"--max-message-size=1KiB"});
  const auto client = Connect();
  const Subscription subscription = ValueOrThrow(client->Subscribe("a", RecordData()));
  SuspendServer();
  // With this many batches in flight, all later messages accumulate in one batch.
  for (int i = 0; i < 16; ++i) {
    ASSERT_OK(client->Publish("unrouted", ""));
    ASSERT_TRUE(absl::IsDeadlineExceeded(client->Flush(absl::ZeroDuration())));
  }
  for (const std::string& number : MakeNumberStrings(20)) {
    ASSERT_OK(client->Publish("a", number));
    if (number == "12") {
      ASSERT_OK(client->Publish("a", std::string(2000, 'x')));
    }
  }
  SignalServer(SIGCONT);
  EXPECT_EQ(ReasonOf(client->Flush()), "MESSAGE_TOO_LARGE");
  EXPECT_OK(client->Flush());
  EXPECT_EQ(received_.WaitForCount(20), MakeNumberStrings(20));
  EXPECT_EQ(errors_.items().size(), 1);
}

TEST_F(PublishTest, RequirementAppliesPerMessage) {
  const auto client = Connect();
  const Subscription subscription = ValueOrThrow(client->Subscribe("routed", RecordData()));
  for (const std::string& number : MakeNumberStrings(200)) {
    ASSERT_OK(client->PublishAsync(
        {.subject = "routed", .data = number},
        [](const absl::Status& status, bool) { EXPECT_OK(status); }, Require::kReceiver));
    ASSERT_OK(client->PublishAsync({.subject = "unrouted"}, RecordStatus(), Require::kReceiver));
  }
  ASSERT_OK(client->Flush());
  EXPECT_EQ(statuses_.items().size(), 200);
  EXPECT_THAT(statuses_.items(), Each(testing::ResultOf(ReasonOf, "NO_RECEIVER")));
  EXPECT_EQ(received_.WaitForCount(200), MakeNumberStrings(200));
  EXPECT_EQ(ReasonOf(client->PublishConfirmed({.subject = "routed"}, {Require::kStorage}).status()),
            "NOT_STORED");
}

TEST_F(PublishTest, DuplicatesAreReportedAndNotDelivered) {
  const auto client = Connect();
  const Subscription subscription = ValueOrThrow(client->Subscribe("a", RecordData()));
  Recorder<bool> duplicates;
  for (const char* id : {"1", "2", "1", "3"}) {
    ASSERT_OK(
        client->PublishAsync({.subject = "a", .data = id, .id = id},
                             [&](const auto&, bool duplicate) { duplicates.Add(duplicate); }));
  }
  const std::vector<OutgoingMessage> batch = {{.subject = "a", .data = "2", .id = "2"},
                                              {.subject = "a", .data = "4", .id = "4"}};
  const std::vector<PublishResult> results = ValueOrThrow(client->PublishBatch(batch));
  EXPECT_THAT(duplicates.items(), ElementsAre(false, false, true, false));
  EXPECT_TRUE(results[0].duplicate);
  EXPECT_FALSE(results[1].duplicate);
  EXPECT_THAT(received_.WaitForCount(4), ElementsAre("1", "2", "3", "4"));
}

TEST_F(PublishTest, CallbackCanPublishAndFlush) {
  const auto client = Connect({.publish_buffer_bytes = 0});
  ASSERT_OK(client->PublishAsync({.subject = "a"}, [&](const absl::Status&, bool) {
    for (int i = 0; i < 3; ++i) EXPECT_OK(client->Publish("a", std::string(200'000, 'x')));
    statuses_.Add(client->Flush());
  }));
  EXPECT_OK(statuses_.WaitForCount(1).front());
}

TEST_F(PublishTest, ResendsOnlyMessagesWithIdsAfterSigkill) {
  const auto client = Connect();
  ValueOrThrow(Admin(*client).CreateDurable({.name = "stored", .subjects = {"a"}}));
  ASSERT_OK(client->Publish("warm", ""));
  ASSERT_OK(client->Flush());
  SuspendServer();
  ASSERT_OK(client->PublishAsync({.subject = "a", .data = "no id"}, RecordStatus()));
  ASSERT_OK(client->PublishAsync({.subject = "a", .data = "id", .id = "1"}, RecordStatus()));
  EXPECT_TRUE(absl::IsDeadlineExceeded(client->Flush(absl::Milliseconds(20))));
  StopServer();
  EXPECT_THAT(statuses_.WaitForCount(1)[0].ToString(),
              HasSubstr("may or may not have been published"));
  StartServer();
  EXPECT_OK(statuses_.WaitForCount(2)[1]);
  EXPECT_EQ(ValueOrThrow(Admin(*client).GetDurable("stored")).backlog_count, 1);
}

class RestartTest : public ClientTest, public testing::WithParamInterface<int> {};

// Resending after SIGKILL requires ids. Resending after a drain does not.
TEST_P(RestartTest, EachMessageIsStoredOnceAndInOrder) {
  const auto client = Connect({.automatic_ids = GetParam() == SIGKILL});
  ValueOrThrow(Admin(*client).CreateDurable({.name = "stored", .subjects = {"a"}}));
  std::atomic<bool> done = false;
  std::atomic<size_t> count = 0;
  std::jthread publisher([&] {
    for (; !done; ++count) {
      ASSERT_OK(
          client->PublishAsync({.subject = "a", .data = std::to_string(count)}, RecordStatus()));
      if (count % 50 == 49) {
        ASSERT_OK(client->Flush());
      }
    }
  });
  for (int round = 0; round < 3; ++round) {
    statuses_.WaitForCount(count + 200);
    StopServer(GetParam());
    StartServer();
  }
  done = true;
  publisher.join();
  EXPECT_THAT(statuses_.WaitForCount(count), Each(absl::OkStatus()));

  ASSERT_EQ(ValueOrThrow(Admin(*client).GetDurable("stored")).backlog_count, count);
  const Subscription consumer =
      ValueOrThrow(client->Consume({.durable = "stored"}, [&](const Message& message) {
        RecordData()(message);
        return Verdict::Ack();
      }));
  EXPECT_TRUE(received_.WaitForCount(count) == MakeNumberStrings(count));
}

INSTANTIATE_TEST_SUITE_P(Signals, RestartTest, testing::Values(SIGKILL, SIGTERM));

TEST_F(PublishTest, ConfirmedPublishWithIdIsRetriedAfterSigkill) {
  const auto client = Connect();
  SuspendServer();
  auto result = std::async(std::launch::async,
                           [&] { return client->PublishConfirmed({.subject = "a", .id = "1"}); });
  EXPECT_EQ(result.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  StopServer();
  StartServer();
  EXPECT_OK(result.get().status());
}

TEST_F(PublishTest, FailsAfterRetryTimeoutAndRecoversAfterRestart) {
  const auto client = Connect({.retry_timeout = absl::Milliseconds(100), .automatic_ids = true});
  StopServer();
  for (int round = 0; round < 2; ++round) {
    ASSERT_OK(client->Publish("a", "lost"));
    EXPECT_TRUE(absl::IsUnavailable(client->Flush()));
  }
  EXPECT_EQ(errors_.items().size(), 2);

  StartServer();
  const Subscription subscription = ValueOrThrow(client->Subscribe("a", RecordData()));
  do {
    ASSERT_OK(client->Publish("a", "new"));
  } while (!client->Flush().ok());
  EXPECT_EQ(received_.WaitForCount(1).front(), "new");
}

}  // namespace
}  // namespace subgate::client
