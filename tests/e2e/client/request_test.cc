#include "absl/strings/str_cat.h"
#include "tests/e2e/client/fixture.h"

namespace subgate::client {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr absl::Duration kLongTimeout = absl::FromChrono(kTestTimeout);

absl::StatusOr<std::string> Echo(const Message& request) { return std::string(request.data()); }

class RequestTest : public ClientTest {
 protected:
  ReplyCallback RecordReply() {
    return [this](const Reply& reply) {
      if (reply.message != nullptr) RecordData()(*reply.message);
      if (!reply.more) statuses_.Add(reply.status);
    };
  }

  // Receives requests and never replies.
  Subscription SubscribeWithoutReplying(Client& client) {
    return ValueOrThrow(client.Subscribe("silent", RecordData()));
  }
};

TEST_F(RequestTest, OneOfSeveralRespondersReplies) {
  const auto client = Connect();
  const std::array responders = {ValueOrThrow(client->Respond("a", Echo)),
                                 ValueOrThrow(client->Respond("a", Echo))};
  EXPECT_EQ(ValueOrThrow(client->Request("a", "hello")).data(), "hello");
  EXPECT_EQ(
      ValueOrThrow(client->RequestMany({.subject = "a"}, {absl::Seconds(2), kAllReplies})).size(),
      1);
}

TEST_F(RequestTest, OversizedReplyFailsAloneAndOtherRepliesAreNotResent) {
  StartServer({"--max-message-size=1KiB"});
  const auto client = Connect();
  const Subscription responder = ValueOrThrow(client->Subscribe(
      "poll", [this](const Message& request) { received_.Add(std::string(request.reply_to())); }));
  ASSERT_OK(client->RequestAsync({.subject = "poll"}, RecordReply(), {kLongTimeout, 3}));
  const std::string reply_to = received_.WaitForCount(1).front();

  SuspendServer();
  // With this many batches in flight, all later messages accumulate in one batch.
  for (int i = 0; i < 16; ++i) {
    ASSERT_OK(client->Publish("unrouted", ""));
    ASSERT_TRUE(absl::IsDeadlineExceeded(client->Flush(absl::ZeroDuration())));
  }
  ASSERT_OK(client->Publish(reply_to, "first"));
  ASSERT_OK(client->Publish(reply_to, std::string(2000, 'x')));
  ASSERT_OK(client->Publish(reply_to, "second"));
  SignalServer(SIGCONT);
  const absl::Status status = client->Flush();
  EXPECT_EQ(ReasonOf(status), "MESSAGE_TOO_LARGE");
  EXPECT_THAT(status.ToString(), HasSubstr("2 valid replies were published"));

  ASSERT_OK(client->Publish(reply_to, "third"));
  EXPECT_THAT(received_.WaitForCount(4), ElementsAre(reply_to, "first", "second", "third"));
}

TEST_F(RequestTest, RequestManyGathersFromRespondersOutsideAGroup) {
  const auto client = Connect();
  const SubscribeOptions ungrouped = {.subjects = {"a"}};
  const std::array responders = {ValueOrThrow(client->Respond(ungrouped, Echo)),
                                 ValueOrThrow(client->Respond(ungrouped, Echo)),
                                 ValueOrThrow(client->Respond(ungrouped, [](const Message&) {
                                   return absl::AbortedError("no");
                                 }))};
  std::vector<std::string> replies;
  for (const OwnedMessage& reply :
       ValueOrThrow(client->RequestMany({"a", "yes"}, {kLongTimeout, 3}))) {
    replies.push_back(reply.error().ok() ? std::string(reply.data()) : reply.error().ToString());
  }
  EXPECT_THAT(replies, testing::UnorderedElementsAre("yes", "yes", "ABORTED: no"));
}

TEST_F(RequestTest, FailuresKeepTheirCodeAndReason) {
  const auto client = Connect();
  const Subscription silent_subscriber = SubscribeWithoutReplying(*client);
  const Subscription failing = ValueOrThrow(
      client->Respond("fail", [](const Message& request) -> absl::StatusOr<std::string> {
        if (request.data() == "throw") throw std::runtime_error("broken");
        return absl::OutOfRangeError(std::string(request.data()));
      }));
  EXPECT_EQ(ReasonOf(client->Request("unrouted", "").status()), "NO_RESPONDERS");
  EXPECT_EQ(ReasonOf(client->Request("a.*", "").status()), "INVALID_SUBJECT");
  EXPECT_EQ(ReasonOf(client->Request("silent", "", absl::Milliseconds(20)).status()),
            "REQUEST_TIMEOUT");
  EXPECT_EQ(ReasonOf(client->Request("silent", "", absl::ZeroDuration()).status()),
            "INVALID_ARGUMENT");
  EXPECT_EQ(ReasonOf(client->Request("silent", std::string(2 << 20, 'x')).status()),
            "MESSAGE_TOO_LARGE");

  const absl::Status status = client->Request("fail", "too far").status();
  EXPECT_TRUE(absl::IsOutOfRange(status));
  EXPECT_EQ(status.message(), "too far");
  EXPECT_EQ(ReasonOf(status), "RESPONDER_ERROR");
  EXPECT_EQ(client->Request("fail", "\xff").status().message(), R"("\xff")");
  EXPECT_TRUE(absl::IsInternal(client->Request("fail", "throw").status()));
}

TEST_F(RequestTest, OversizedReplyIsReportedToResponder) {
  const auto client = Connect();
  const Subscription responder =
      ValueOrThrow(client->Respond("a", [](const Message&) { return std::string(2 << 20, 'x'); }));
  ASSERT_OK(client->RequestAsync({.subject = "a"}, RecordReply()));
  EXPECT_EQ(ReasonOf(errors_.WaitForCount(1)[0]), "MESSAGE_TOO_LARGE");
}

// The gateway rejects a reply over its message size limit, and gRPC closes the stream for one that
// exceeds the transport's limit.
TEST_F(RequestTest, OversizedReplyDoesNotFailOtherReplies) {
  StartServer({"--max-message-size=1KiB"});
  const auto client = Connect();
  const auto responder_client = Connect();
  const Subscription responder =
      ValueOrThrow(responder_client->Respond("a", [](const Message& request) {
        return std::string(std::stoul(std::string(request.data())), 'x');
      }));
  size_t reply_count = 0;
  for (const char* oversized : {"2000", "20000000"}) {
    // Requests sent from a callback share one write, and so do their replies.
    const auto send_requests = [&, oversized](const Reply&) {
      for (const char* size : {"1", oversized, "2"}) {
        EXPECT_OK(client->RequestAsync({"a", size}, RecordReply(), {kLongTimeout}));
      }
    };
    ASSERT_OK(client->RequestAsync({"a", "0"}, send_requests, {kLongTimeout}));
    reply_count += 2;
    received_.WaitForCount(reply_count);
  }
  EXPECT_THAT(received_.items(), ElementsAre("x", "xx", "x", "xx"));
  EXPECT_EQ(ReasonOf(errors_.WaitForCount(2)[0]), "MESSAGE_TOO_LARGE");
}

TEST_F(RequestTest, PendingRequestDoesNotBlockPipelinedRequests) {
  constexpr size_t kCount = 30'000;
  auto client = Connect();
  const Subscription silent_subscriber =
      ValueOrThrow(client->Subscribe("silent", [](const Message&) {}));
  const Subscription responder = ValueOrThrow(client->Respond("a", Echo));
  ASSERT_OK(client->RequestAsync({.subject = "silent"}, RecordReply(), {absl::InfiniteDuration()}));
  for (const std::string& number : MakeNumberStrings(kCount)) {
    const auto check = [this, number](const Reply& reply) {
      received_.Add(reply.status.ok() && reply.message->data() == number ? number : "wrong");
    };
    ASSERT_OK(client->RequestAsync({"a", number}, check, {kLongTimeout}));
  }
  EXPECT_TRUE(received_.WaitForCount(kCount) == MakeNumberStrings(kCount));
  client.reset();
  EXPECT_TRUE(absl::IsCancelled(statuses_.items().at(0)));
}

TEST_F(RequestTest, SupportsConcurrentBlockingRequests) {
  const auto client = Connect();
  const Subscription responder = ValueOrThrow(client->Respond("a", Echo));
  std::vector<std::jthread> threads;
  for (const std::string& name : MakeNumberStrings(24)) {
    threads.emplace_back([&, name] {
      for (const std::string& number : MakeNumberStrings(20)) {
        const std::string body = absl::StrCat(name, "-", number);
        EXPECT_EQ(ValueOrThrow(client->Request("a", body, kLongTimeout)).data(), body);
      }
    });
  }
}

TEST_F(RequestTest, CallbackCanMakeBlockingRequest) {
  const auto client = Connect();
  const Subscription responder = ValueOrThrow(client->Respond("a", Echo));
  ASSERT_OK(client->RequestAsync({.subject = "a"}, [&](const Reply&) {
    RecordData()(ValueOrThrow(client->Request("a", "inner")));
  }));
  EXPECT_THAT(received_.WaitForCount(1), ElementsAre("inner"));
}

TEST_F(RequestTest, StoppedResponderFlushesLastReply) {
  const auto client = Connect();
  {
    const auto server = Connect();
    Subscription responder =
        ValueOrThrow(server->Respond({.subjects = {"a"}, .max_messages = 1}, Echo));
    ASSERT_OK(client->RequestAsync({"a", "last"}, RecordReply(), {kLongTimeout}));
    ASSERT_OK(responder.Wait());
  }
  EXPECT_THAT(received_.WaitForCount(1), ElementsAre("last"));
  EXPECT_THAT(errors_.items(), testing::IsEmpty());
}

TEST_F(RequestTest, SigkillFailsInFlightRequestsAndClientRecovers) {
  const auto client = Connect();
  const Subscription silent_subscriber = SubscribeWithoutReplying(*client);
  const Subscription responder = ValueOrThrow(client->Respond(
      {.subjects = {"a"}, .on_gap = [&](const Gap&) { received_.Add("back"); }}, Echo));
  ValueOrThrow(client->Request("a", ""));
  ASSERT_OK(client->RequestAsync({.subject = "silent"}, RecordReply(), {kLongTimeout}));
  received_.WaitForCount(1);
  StopServer();
  EXPECT_TRUE(absl::IsUnavailable(statuses_.WaitForCount(1)[0]));
  StartServer();
  received_.WaitForCount(2);
  EXPECT_EQ(ValueOrThrow(client->Request("a", "blocking")).data(), "blocking");
  ASSERT_OK(client->RequestAsync({"a", "queued"}, RecordReply()));
  EXPECT_EQ(received_.WaitForCount(3)[2], "queued");
}

TEST_F(RequestTest, TimedOutUnsentRequestIsNeverSent) {
  const auto client = Connect();
  const Subscription watcher = ValueOrThrow(client->Subscribe("watch", RecordData()));
  StopServer();
  errors_.WaitForCount(1);
  ASSERT_OK(client->RequestAsync({"a", "timed out"}, RecordReply(), {absl::Milliseconds(1)}));
  EXPECT_THAT(statuses_.WaitForCount(1)[0].ToString(), HasSubstr("unsent"));
  StartServer();
  const auto other = Connect();
  const Subscription responder = ValueOrThrow(other->Respond("a", [&](const Message& request) {
    RecordData()(request);
    return "reply";
  }));
  ASSERT_OK(client->RequestAsync({"a", "expected"}, RecordReply(), {kLongTimeout}));
  EXPECT_THAT(received_.WaitForCount(2), ElementsAre("expected", "reply"));
}

TEST_F(RequestTest, TimesOutWhileGatewayIsSuspended) {
  const auto client = Connect();
  const Subscription responder = ValueOrThrow(client->Respond("a", Echo));
  ValueOrThrow(client->Request("a", ""));
  SuspendServer();
  EXPECT_EQ(ReasonOf(client->Request("a", "late", absl::Milliseconds(10)).status()),
            "REQUEST_TIMEOUT");
  SignalServer(SIGCONT);
  EXPECT_EQ(ValueOrThrow(client->Request("a", "fresh")).data(), "fresh");
}

}  // namespace
}  // namespace subgate::client
