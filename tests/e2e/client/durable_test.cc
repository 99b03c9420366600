#include <set>

#include "absl/time/clock.h"
#include "tests/e2e/client/fixture.h"

namespace subgate::client {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Outcome = Confirmation::Outcome;

class DurableTest : public ClientTest {
 protected:
  // Creates the durable "work" on the subject "a", with a backlog of MakeNumberStrings(count).
  void CreateBacklog(size_t count, DurableConfig config = {}) {
    config.name = "work";
    config.subjects = {"a"};
    ValueOrThrow(admin_.CreateDurable(config));
    for (const std::string& number : MakeNumberStrings(count))
      ASSERT_OK(client_->Publish("a", number));
    ASSERT_OK(client_->Flush());
  }

  // Records "DATA/ATTEMPT".
  Subscription Consume(const DurableHandler& handler, ConsumeOptions options = {}) {
    options.durable = "work";
    return ValueOrThrow(client_->Consume(options, [this, handler](const Message& message) {
      received_.Add(std::string(message.data()) + "/" + std::to_string(message.delivery_attempt()));
      return handler(message);
    }));
  }

  static Verdict AckMessage(const Message&) { return Verdict::Ack(); }
  DurableHandler AckAfterLatch() {
    return [this](const Message&) {
      latch_.Wait();
      return Verdict::Ack();
    };
  }
  DurableInfo GetDurableInfo() { return ValueOrThrow(admin_.GetDurable("work")); }

  HandlerLatch latch_;
  const std::unique_ptr<Client> client_ = Connect();
  Admin admin_{*client_};
};

TEST_F(DurableTest, ConsumesAndAcknowledgesBacklogInOrder) {
  constexpr size_t kCount = 20'000;
  CreateBacklog(kCount);
  ASSERT_OK(Consume(AckMessage, {.max_messages = kCount}).Wait());
  std::vector<std::string> expected = MakeNumberStrings(kCount);
  for (std::string& entry : expected) entry += "/1";
  EXPECT_TRUE(received_.items() == expected);
  EXPECT_EQ(GetDurableInfo().backlog_count, 0);
  EXPECT_THAT(errors_.items(), IsEmpty());
}

TEST_F(DurableTest, NothingIsAcknowledgedBeforeTheHandlerReturns) {
  CreateBacklog(1);
  Subscription consumer = Consume(AckAfterLatch(), {.max_messages = 1});
  latch_.WaitForWaiters();
  EXPECT_EQ(GetDurableInfo().backlog_count, 1);
  latch_.Release();
  ASSERT_OK(consumer.Wait());
  EXPECT_EQ(GetDurableInfo().backlog_count, 0);
}

TEST_F(DurableTest, NacksAndExceptionsRetryAndRejectsMakeDeadLetters) {
  CreateBacklog(1, {.min_backoff = absl::Milliseconds(1)});
  const auto handler = [](const Message& message) {
    if (message.delivery_attempt() == 1) return Verdict::Nack("busy", absl::Milliseconds(1));
    if (message.delivery_attempt() == 2) throw std::runtime_error("broken");
    return Verdict::Reject("permanent");
  };
  ASSERT_OK(Consume(handler, {.max_messages = 3}).Wait());
  EXPECT_THAT(received_.items(), ElementsAre("0/1", "0/2", "0/3"));

  std::vector<DeadLetter> dead_letters;
  ASSERT_OK(admin_.ListDeadLetters("work", [&](const DeadLetter& dead_letter) {
    dead_letters.push_back(dead_letter);
    return true;
  }));
  ASSERT_EQ(dead_letters.size(), 1);
  EXPECT_THAT(dead_letters[0].reason, HasSubstr("permanent"));
  EXPECT_EQ(ValueOrThrow(
                admin_.RequeueDeadLetters("work", std::array{dead_letters[0].message.sequence()})),
            1);
  ASSERT_OK(Consume(AckMessage, {.max_messages = 1}).Wait());
  EXPECT_EQ(received_.items().back(), "0/1");
}

TEST_F(DurableTest, TruncatesLongReasonOnCodePointBoundary) {
  const std::string prefix(1023, 'x');
  const std::vector<std::string> reasons = {prefix + "y", prefix + "yz", prefix + "é", "\xff"};
  CreateBacklog(reasons.size(), {.max_attempts = 1});
  const auto nack = [&](const Message& message) {
    return Verdict::Nack(reasons.at(std::stoul(std::string(message.data()))));
  };
  ASSERT_OK(Consume(nack, {.max_messages = std::ssize(reasons)}).Wait());

  std::vector<std::string> stored_reasons;
  ASSERT_OK(admin_.ListDeadLetters("work", [&](const DeadLetter& dead_letter) {
    stored_reasons.push_back(dead_letter.reason);
    return true;
  }));
  EXPECT_THAT(stored_reasons, ElementsAre(prefix + "y", prefix + "y", prefix, R"("\xff")"));
}

TEST_F(DurableTest, ExtendsAckDeadlinesWhileHandlerIsSlow) {
  CreateBacklog(3, {.ack_wait = absl::Milliseconds(900), .max_attempts = 1});
  const auto slow_at_first = [](const Message& message) {
    if (message.data() == "0") absl::SleepFor(absl::Milliseconds(2500));
    return Verdict::Ack();
  };
  Recorder<bool> dead_letter_events;
  const Subscription events = ValueOrThrow(
      client_->Subscribe("$SUBGATE.>", [&](const Message&) { dead_letter_events.Add(true); }));
  ASSERT_OK(Consume(slow_at_first, {.max_in_flight = 3, .max_messages = 3}).Wait());
  EXPECT_THAT(received_.items(), ElementsAre("0/1", "1/1", "2/1"));
  EXPECT_THAT(dead_letter_events.items(), IsEmpty());
  EXPECT_EQ(GetDurableInfo().backlog_count, 0);
}

TEST_F(DurableTest, StoppingDoesNotCountAttempts) {
  CreateBacklog(6, {.max_attempts = 1});
  for (const int max_in_flight : {0, 1, 10}) {
    ASSERT_OK(Consume(AckMessage, {.max_in_flight = max_in_flight, .max_messages = 1}).Wait());
  }
  ASSERT_OK(Consume([](const Message&) { return Verdict::Stop(); }).Wait());
  ASSERT_OK(Consume(AckMessage, {.max_messages = 3}).Wait());
  EXPECT_THAT(received_.items(), ElementsAre("0/1", "1/1", "2/1", "3/1", "3/1", "4/1", "5/1"));
}

TEST_F(DurableTest, UnsubscribeUnderLoadCausesNoLossOrRedelivery) {
  constexpr size_t kCount = 5000;
  CreateBacklog(kCount, {.max_attempts = 1});
  for (size_t received_count = 0; received_count < kCount;
       received_count = received_.items().size()) {
    const Subscription consumer = Consume(AckMessage, {.max_in_flight = 20});
    received_.WaitForCount(std::min(received_count + 100, kCount));
  }
  const std::vector<std::string> all = received_.items();
  EXPECT_EQ(all.size(), kCount);
  EXPECT_EQ(std::set(all.begin(), all.end()).size(), kCount);
  EXPECT_EQ(GetDurableInfo().backlog_count, 0);
}

TEST_F(DurableTest, ConsumerResumesAfterSigkill) {
  CreateBacklog(3);
  const Subscription consumer = Consume(AckAfterLatch(), {.max_in_flight = 3});
  latch_.WaitForWaiters();
  StopServer();
  errors_.WaitForCount(1);
  latch_.Release();
  StartServer();
  const PublishResult last = ValueOrThrow(client_->PublishConfirmed(
      {"a", "3"}, {.wait_for = WaitFor{.timeout = absl::FromChrono(kTestTimeout)}}));
  EXPECT_EQ(last.confirmations.at(0).outcome, Outcome::kAcknowledged);
  std::string received_data;
  for (const std::string& entry : received_.items()) received_data += entry.front();
  EXPECT_THAT(received_data, testing::MatchesRegex("00?123"));
}

TEST_F(DurableTest, DeletingTheDurableEndsItsConsumer) {
  CreateBacklog(0);
  Subscription consumer = Consume(AckMessage);
  ASSERT_OK(admin_.DeleteDurable("work"));
  EXPECT_EQ(ReasonOf(consumer.Wait()), "DURABLE_NOT_FOUND");
  EXPECT_EQ(ReasonOf(client_->Consume({.durable = "work"}, AckMessage).status()),
            "DURABLE_NOT_FOUND");
}

TEST_F(DurableTest, WaitForReportsOutcomePerDurable) {
  CreateBacklog(0);
  ValueOrThrow(admin_.CreateDurable({.name = "idle", .subjects = {"a"}}));
  const Subscription consumer = Consume([](const Message&) { return Verdict::Reject("invalid"); });
  const auto confirm = [&](const std::string& durable, absl::Duration timeout) {
    return ValueOrThrow(client_->PublishConfirmed({.subject = "a"},
                                                  {.wait_for = WaitFor{{durable}, timeout}}))
        .confirmations.at(0);
  };
  const Confirmation rejected = confirm("work", absl::FromChrono(kTestTimeout));
  EXPECT_EQ(rejected.outcome, Outcome::kDeadLettered);
  EXPECT_THAT(rejected.reason, HasSubstr("invalid"));
  const Confirmation late = confirm("idle", absl::Milliseconds(30));
  EXPECT_EQ(late.outcome, Outcome::kTimedOut);
  EXPECT_GE(late.elapsed, absl::Milliseconds(25));
}

TEST_F(DurableTest, FullBacklogRejectsOnlyMatchingSubject) {
  CreateBacklog(0, {.max_backlog_bytes = 1024});
  const Subscription subscription = ValueOrThrow(client_->Subscribe("b", RecordData()));
  const auto other = Connect();
  SuspendServer();
  // This write cannot complete while the server is suspended, so the messages below form one batch.
  // If a later batch were accepted first, the whole rejected batch would fail.
  ASSERT_OK(other->Publish("unrouted", std::string(900'000, 'x')));
  for (const std::string& number : MakeNumberStrings(10)) {
    ASSERT_OK(other->PublishAsync({"a", std::string(2000, 'x')}, RecordStatus()));
    ASSERT_OK(other->Publish("b", number));
  }
  SignalServer(SIGCONT);
  ASSERT_OK(other->Flush());
  EXPECT_EQ(ReasonOf(statuses_.items().at(9)), "BACKLOG_FULL");
  EXPECT_EQ(received_.WaitForCount(10), MakeNumberStrings(10));
}

TEST_F(DurableTest, ConfigRoundTrips) {
  CreateBacklog(0, {.ack_wait = absl::Milliseconds(1500),
                    .max_attempts = 3,
                    .min_backoff = absl::Seconds(2),
                    .max_backoff = absl::Seconds(4),
                    .max_backlog_bytes = 1 << 20,
                    .when_full = WhenFull::kDropOldest,
                    .retention = absl::Hours(1),
                    .ordered = true});
  const DurableConfig config =
      ValueOrThrow(admin_.UpdateDurable({.name = "work", .subjects = {"b.>"}, .max_attempts = 4}))
          .config;
  EXPECT_THAT(config.subjects, ElementsAre("b.>"));
  EXPECT_EQ(config.ack_wait, absl::Milliseconds(1500));
  EXPECT_EQ(config.max_attempts, 4);
  EXPECT_EQ(config.min_backoff, absl::Seconds(2));
  EXPECT_EQ(config.max_backoff, absl::Seconds(4));
  EXPECT_EQ(config.max_backlog_bytes, 1 << 20);
  EXPECT_EQ(config.when_full, WhenFull::kDropOldest);
  EXPECT_EQ(config.retention, absl::Hours(1));
  EXPECT_EQ(config.ordered, true);
}

TEST_F(DurableTest, ListCallsFollowPagination) {
  constexpr int64_t kCount = 1100;
  CreateBacklog(kCount);
  const auto reject = [](const Message&) { return Verdict::Reject("no"); };
  ASSERT_OK(Consume(reject, {.max_messages = kCount}).Wait());
  std::vector<std::string> dead;
  ASSERT_OK(admin_.ListDeadLetters("work", [&](const DeadLetter& dead_letter) {
    dead.emplace_back(dead_letter.message.data());
    return true;
  }));
  EXPECT_TRUE(dead == MakeNumberStrings(kCount));
  EXPECT_EQ(ValueOrThrow(admin_.PurgeDeadLetters("work")), kCount);

  for (const std::string& name : MakeNumberStrings(kCount)) {
    ValueOrThrow(admin_.CreateDurable({.name = name, .subjects = {"b"}}));
  }
  EXPECT_EQ(ValueOrThrow(admin_.ListDurables()).size(), kCount + 1);
}

}  // namespace
}  // namespace subgate::client
