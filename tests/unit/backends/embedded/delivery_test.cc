// Delivery order, flow control and the effect of each ack action, on a DurableEngine.
#include <map>

#include "tests/unit/backends/embedded/engine_fixture.h"

namespace subgate::testing {
namespace {

using absl::Milliseconds;
using absl::Seconds;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using wire::Reason;
using Outcome = Confirmation::Outcome;
using DeliveryTest = EngineTest;

std::vector<TestMessage> MakeNumberedMessages(int count) {
  std::vector<TestMessage> messages(count);
  for (int i = 0; i < count; ++i) messages[i].data = std::to_string(i);
  return messages;
}

TEST_F(DeliveryTest, KeepsPublishOrderAcrossBlocksAndARestart) {
  CreateDurable();
  Strings expected;
  for (const int count : {1, 3000, 2, 700}) {
    Publish(MakeNumberedMessages(count));
    for (const TestMessage& sent : MakeNumberedMessages(count)) expected.push_back(sent.data);
  }
  Publish({{std::string(900'000, 'x')}, {"last"}});
  expected.insert(expected.end(), {std::string(900'000, 'x'), "last"});
  Restart();
  EXPECT_TRUE(ConsumeBacklog() == expected);
  EXPECT_EQ(CountMessageRows(), 0);
}

TEST_F(DeliveryTest, GivesEachOverlappingDurableOneCopy) {
  CreateDurable({.name = "all", .patterns = {">", "x.*", "x.1"}});
  CreateDurable({.name = "one", .patterns = {"*.1"}});
  const std::vector<TestMessage> messages = {{"1", "", "x.1"}, {"2", "", "x.2"}, {"3", "", "y.1"}};
  const Admission admission = ValueOrThrow(engine->Admit(MakeBatch(messages), {}));
  EXPECT_THAT((std::vector{admission.durable_count(0), admission.durable_count(1)}),
              ElementsAre(2, 1));
  Publish(messages);
  EXPECT_THAT(ConsumeBacklog("all"), ElementsAre("1", "2", "3"));
  EXPECT_THAT(ConsumeBacklog("one"), ElementsAre("1", "3"));
}

TEST_F(DeliveryTest, OneCommitMergesPublishesToOverlappingSetsOfDurables) {
  CreateDurable({.name = "a"});
  CreateDurable({.name = "both", .patterns = {"a", "b", "b"}, .retention = absl::Hours(1)});
  CreateDurable({.name = "overlap", .patterns = {"a", "*"}});
  CreateDurable({.name = "wildcard", .patterns = {"*"}});
  disk->BlockSyncs(true);
  std::future<absl::Status> stored = StartPublish({{"0", "", "c"}});
  disk->WaitForBlockedSync();
  std::map<std::string, Strings> expected = {{"overlap", {"0"}}, {"wildcard", {"0"}}};
  for (int i = 1; i < 700; ++i) {
    const std::string subject(1, "abc"[i % 3]);
    const std::string data = std::to_string(i);
    stored = StartPublish({{data, "", subject}});
    if (subject == "a") expected["a"].push_back(data);
    if (subject != "c") expected["both"].push_back(data);
    expected["overlap"].push_back(data);
    expected["wildcard"].push_back(data);
  }
  disk->BlockSyncs(false);
  ThrowIfError(stored.get());
  for (const auto& [name, payloads] : expected) {
    EXPECT_EQ(GetInfo(name).backlog_count, std::ssize(payloads)) << name;
    EXPECT_EQ(ConsumeBacklog(name), payloads) << name;
  }
  Advance(absl::Hours(1));
  EXPECT_EQ(CountMessageRows(), 0);
}

TEST_F(DeliveryTest, SubscribingCreatesAttachesOrConflicts) {
  const auto subscribe = [&](Strings patterns) {
    return engine->Subscribe({.patterns = std::move(patterns), .durable = "d"}, [] {}).status();
  };
  EXPECT_THAT(subscribe({}), FailsWith(Reason::kDurableNotFound, "\"d\""));
  ThrowIfError(subscribe({"a", "b"}));
  ThrowIfError(subscribe({"b", "a"}));
  ThrowIfError(subscribe({}));
  EXPECT_THAT(subscribe({"a"}), FailsWith(Reason::kDurableConflict, "a b"));
}

TEST_F(DeliveryTest, TheInFlightLimitFollowsTheAckRate) {
  CreateDurable();
  Publish(MakeNumberedMessages(5000));
  const auto consumer = AttachConsumer(0);
  for (int i = 0; i < 10; ++i) {
    const std::vector<ReceivedMessage> one = consumer->Dequeue();
    ASSERT_EQ(one.size(), 1);
    Advance(Seconds(1));
    Ack(one);
  }
  std::vector<ReceivedMessage> many;
  for (int i = 0; i < 10; ++i) {
    many = consumer->Dequeue();
    Ack(many);
    Advance(Milliseconds(1));
  }
  EXPECT_GT(many.size(), 500);
  Advance(Seconds(20));
  EXPECT_EQ(consumer->Dequeue().size(), 1);
}

TEST_F(DeliveryTest, AcksExtendOtherDeadlinesUpToALimit) {
  CreateDurable({.ack_wait = Seconds(10)});
  Publish(MakeNumberedMessages(10));
  const auto consumer = AttachConsumer();
  const std::vector<ReceivedMessage> in_flight = consumer->Dequeue();
  for (int i = 1; i <= 5; ++i) {
    Advance(Seconds(9));
    Ack({in_flight[i]});
  }
  EXPECT_EQ(GetInfo().in_flight_count, 5);
  Advance(Seconds(5));
  EXPECT_EQ(GetInfo().in_flight_count, 0);
}

TEST_F(DeliveryTest, BacksOffWithJitterAndThenDeadLetters) {
  CreateDurable({.max_attempts = 5, .max_backoff = Seconds(5)});
  Publish({{"x"}});
  const auto consumer = AttachConsumer();
  ReceivedMessage message = consumer->Dequeue().at(0);
  for (const int backoff : {1, 2, 4, 5}) {
    ThrowIfError(Respond(message, Action::kNack));
    Advance(Seconds(backoff) * 0.79);
    ASSERT_THAT(consumer->Dequeue(), IsEmpty());
    Advance(Seconds(backoff) * 0.21);
    message = consumer->Dequeue().at(0);
  }
  ThrowIfError(Respond(message, Action::kNack, {}, "still broken"));
  const DeadLetter letter = ListDeadLetters().at(0);
  EXPECT_EQ(letter.reason, "still broken");
  EXPECT_EQ(ParseMessage(letter.message).attempt, 5);

  ASSERT_EQ(events.size(), 1);
  const wire::MessageView event = events[0].GetView(0);
  EXPECT_EQ(event.subject(), "$SUBGATE.dead_letter.d");
  EXPECT_EQ(event.data(), "still broken");
  EXPECT_EQ(event.header("Subgate-Subject"), "a");
  EXPECT_EQ(event.header("Subgate-Sequence"), std::to_string(message.sequence));
}

TEST_F(DeliveryTest, ADeadLetteredEventPublishesNoEvent) {
  CreateDurable({.patterns = {"$SUBGATE.>"}});
  const Batch event = Batch::FromEvent({.subject = "$SUBGATE.dead_letter.x"}, memory);
  engine->Store(ValueOrThrow(engine->Admit(event, {})), event, {}, ThrowIfError, nullptr);
  const auto consumer = AttachConsumer();
  ThrowIfError(Respond(consumer->Dequeue().at(0), Action::kReject));
  EXPECT_EQ(ListDeadLetters().size(), 1);
  EXPECT_THAT(events, IsEmpty());
}

TEST_F(DeliveryTest, ALongReasonIsTruncatedAtACharacterBoundary) {
  CreateDurable();
  Publish({{"x"}});
  const auto consumer = AttachConsumer();
  ThrowIfError(Respond(consumer->Dequeue().at(0), Action::kReject, {},
                       std::string(1023, 'a') + "é and more"));
  EXPECT_EQ(ListDeadLetters().at(0).reason, std::string(1023, 'a'));
}

TEST_F(DeliveryTest, ASingleConsumerReceivesPublishOrderAcrossKeys) {
  CreateDurable();
  Publish(MakeNumberedMessages(20));
  Publish({{"k1", "k"}, {"k2", "k"}, {"j1", "j"}});
  const auto consumer = AttachConsumer(0);
  std::vector<ReceivedMessage> last = consumer->Dequeue();
  while (last.back().data != "k1") {
    Ack(last);
    last = consumer->Dequeue();
  }
  EXPECT_THAT(consumer->Dequeue(), IsEmpty());
  // After a failure, other keys may overtake it.
  ThrowIfError(Respond(last.back(), Action::kNack));
  EXPECT_THAT(GetPayloads(consumer->Dequeue()), ElementsAre("j1"));
}

TEST_F(DeliveryTest, ARequeuedMessageWaitsForTheHeadOfItsKey) {
  for (const bool ordered : {false, true}) {
    CreateDurable({.ordered = ordered});
    Publish({{"1", "k"}, {"2", "k"}, {"3", "k"}});
    auto consumer = AttachConsumer();
    ThrowIfError(Respond(consumer->Dequeue().at(0), Action::kReject));
    const ReceivedMessage second = consumer->Dequeue().at(0);
    ValueOrThrow(durables().RequeueDeadLetters("d", {}));
    EXPECT_THAT(consumer->Dequeue(), IsEmpty());
    ThrowIfError(Respond(second, Action::kRelease));
    for (const char* expected : {"2", "1", "3"}) {
      const std::vector<ReceivedMessage> next = consumer->Dequeue();
      EXPECT_THAT(GetPayloads(next), ElementsAre(expected));
      Ack(next);
    }
    ThrowIfError(durables().Delete("d"));
  }
}

TEST_F(DeliveryTest, OtherKeysOvertakeALongKeyQueue) {
  CreateDurable();
  Publish(std::vector<TestMessage>(10'000, {"hot", "k"}));
  Publish({{"cold", "j"}});
  const auto consumer = AttachConsumer();
  Strings received;
  AdvanceUntil([&] {
    for (const ReceivedMessage& message : consumer->Dequeue()) received.push_back(message.data);
    return received.size() >= 2;
  });
  EXPECT_THAT(received, ElementsAre("hot", "cold"));
}

TEST_F(DeliveryTest, OrderedCanBeSwitchedWhileConsuming) {
  CreateDurable({.ordered = true});
  Publish(MakeNumberedMessages(3));
  const auto consumer = AttachConsumer();
  EXPECT_THAT(GetPayloads(consumer->Dequeue()), ElementsAre("0"));
  ValueOrThrow(durables().Update("d", [](DurableConfig& config) { config.ordered = false; }));
  EXPECT_THAT(GetPayloads(consumer->Dequeue()), ElementsAre("1", "2"));
}

TEST_F(DeliveryTest, SwitchingOrderedOnKeepsKeyOrder) {
  CreateDurable();
  Publish({{"a1", "a"}, {"b1", "b"}, {"b2", "b"}});
  const auto consumer = AttachConsumer();
  const std::vector<ReceivedMessage> in_flight = consumer->Dequeue();
  ASSERT_THAT(GetPayloads(in_flight), ElementsAre("a1", "b1"));
  ValueOrThrow(durables().Update("d", [](DurableConfig& config) { config.ordered = true; }));
  Ack({in_flight[0]});
  EXPECT_THAT(GetPayloads(consumer->Dequeue()), ::testing::Not(::testing::Contains("b2")));
  Ack({in_flight[1]});
  EXPECT_THAT(GetPayloads(consumer->Dequeue()), ElementsAre("b2"));
}

TEST_F(DeliveryTest, ShutdownAppliesQueuedAcksOfUnloadedMessages) {
  CreateDurable();
  // The ack races with the shutdown, so the test repeats it.
  for (int round = 0; round < 10; ++round) {
    Publish({{"1"}});
    const ReceivedMessage message = AttachConsumer()->Dequeue().at(0);
    Restart();
    const AckChange change{.ack_id = message.ack_id};
    durables().Ack({&change, 1}, nullptr);
    Restart();
    ASSERT_EQ(GetInfo().backlog_count, 0) << "round " << round;
  }
}

TEST_F(DeliveryTest, LeavingAndDrainingChargeNoAttempt) {
  CreateDurable({.max_attempts = 1});
  Publish(MakeNumberedMessages(3));
  auto consumer = AttachConsumer(1);
  const ReceivedMessage first = consumer->Dequeue().at(0);
  Ack({first});
  EXPECT_EQ(consumer->Dequeue().size(), 1);
  ThrowIfError(Respond(first, Action::kLeave));
  consumer = nullptr;

  consumer = AttachConsumer(1);
  const ReceivedMessage second = consumer->Dequeue().at(0);
  EXPECT_EQ(second.attempt, 1);
  engine->BeginDrain();
  Publish({{"more"}});
  ThrowIfError(Respond(second, Action::kRelease));
  EXPECT_THAT(consumer->Dequeue(), IsEmpty());
  consumer = nullptr;
  Restart();

  consumer = AttachConsumer(1);
  consumer->Dequeue();
  engine->BeginDrain();
  consumer = nullptr;
  EXPECT_EQ(GetInfo().dead_letter_count, 0);
}

TEST_F(DeliveryTest, InvalidAckChangesFailIndividually) {
  CreateDurable({.owner = "ann"});
  Publish(MakeNumberedMessages(2));
  const auto consumer = AttachConsumer();
  const std::vector<ReceivedMessage> received = consumer->Dequeue();
  const std::string foreign(received[0].ack_id.size(), 'A');
  const std::vector<AckFailure> failures =
      ValueOrThrow(ApplyAckChanges({{"nonsense"},
                                    {foreign},
                                    {received[0].ack_id, Action::kNack, Seconds(-1)},
                                    {received[1].ack_id}}));
  ASSERT_EQ(failures.size(), 3);
  EXPECT_THAT(failures[0].error, FailsWith(Reason::kInvalidAckId, "ack id"));
  EXPECT_THAT(failures[1].error, FailsWith(Reason::kStaleAckId, "deleted"));
  EXPECT_THAT(failures[2].error, FailsWith(Reason::kInvalidArgument, "delay"));
  EXPECT_THAT(ValueOrThrow(ApplyAckChanges({{received[0].ack_id}}, "bob")).at(0).error,
              FailsWith(Reason::kPermissionDenied, "owner"));
  EXPECT_EQ(GetInfo().backlog_count, 1);
  EXPECT_THAT(ValueOrThrow(ApplyAckChanges({{received[0].ack_id}}, "ann")), IsEmpty());
  EXPECT_EQ(GetInfo().backlog_count, 0);
}

TEST_F(DeliveryTest, OwnersAreCheckedAndCounted) {
  std::vector<std::pair<std::string, std::optional<size_t>>> attach_calls;
  absl::Status attach_result;
  const auto options = [&](const char* name, const char* pattern) {
    return SubscribeOptions{
        .patterns = {pattern},
        .durable = name,
        .owner = "ann",
        .may_attach = [&](const DurableConfig& config, std::optional<size_t> owned) {
          attach_calls.emplace_back(config.owner, owned);
          return attach_result;
        }};
  };
  const TestConsumer consumer(*this, options("d", "a"));
  attach_result = absl::PermissionDeniedError("no");
  EXPECT_EQ(engine->Subscribe(options("e", "a"), [] {}).status(), attach_result);
  ValueOrThrow(durables().Update("d", [](DurableConfig& config) { config.owner = "bob"; }));
  EXPECT_THAT(consumer.ended(), FailsWith(Reason::kRightsChanged, "owner"));
  EXPECT_EQ(engine->Subscribe(options("d", "other"), [] {}).status(), attach_result);
  EXPECT_EQ(engine->Subscribe(options("e", "a"), [] {}).status(), attach_result);
  EXPECT_THAT(attach_calls, ElementsAre(FieldsAre("ann", 0), FieldsAre("ann", 1),
                                        FieldsAre("bob", std::nullopt), FieldsAre("ann", 0)));
}

TEST_F(DeliveryTest, WaitForReportsEachOutcome) {
  for (const char* name : {"acks", "deleted", "rejects", "silent"}) CreateDurable({.name = name});
  CreateDurable({.name = "other", .patterns = {"b"}});
  auto confirmed = PublishAndWait({{"x"}}, {{"acks", "deleted", "other", "rejects", "silent"}});
  Advance(Seconds(1));
  ConsumeBacklog("acks");
  ThrowIfError(durables().Delete("deleted"));
  Advance(Seconds(1));
  const auto consumer = AttachConsumer(1, "rejects");
  ThrowIfError(Respond(consumer->Dequeue().at(0), Action::kReject, {}, "why"));
  Advance(Seconds(3));
  EXPECT_THAT(confirmed.get(),
              ElementsAre(FieldsAre(0, "acks", Outcome::kAcknowledged, Seconds(1), ""),
                          FieldsAre(0, "deleted", Outcome::kDropped, ::testing::_, ""),
                          FieldsAre(0, "other", Outcome::kNotMatched, Seconds(0), ""),
                          FieldsAre(0, "rejects", Outcome::kDeadLettered, Seconds(2), "why"),
                          FieldsAre(0, "silent", Outcome::kTimedOut, Seconds(5), "")));
  EXPECT_EQ(GetInfo("silent").backlog_count, 1);
}

TEST_F(DeliveryTest, WaitForSkipsCallbacksAndTimesOutOnClose) {
  CreateDurable();
  CreateDurable({.name = "hook", .callback = true});
  EXPECT_THAT(engine->Admit(MakeBatch({{"x"}}), {.wait_for = WaitFor{{"typo"}}}).status(),
              FailsWith(Reason::kDurableNotFound, "typo"));
  auto confirmed = PublishAndWait({{"x", "", "b"}, {"y"}}, {});
  Close();
  EXPECT_THAT(confirmed.get(), ElementsAre(FieldsAre(1, "d", Outcome::kTimedOut, Seconds(0), "")));
}

}  // namespace
}  // namespace subgate::testing
