// Durable subscriptions and deduplication.
#include "tests/contract/fixture.h"

namespace subgate::testing {
namespace {

void ApplyAckChange(Broker& broker, const std::string& message, AckChange::Action action) {
  std::promise<bool> applied;
  const AckChange change{.ack_id = GetView(message).ack_id(), .action = action, .reason = "why"};
  broker.durables().Ack({&change, 1}, [&](const auto& failures) {
    applied.set_value(failures.ok() && failures->empty());
  });
  EXPECT_TRUE(applied.get_future().get());
}

TEST_P(Contract, DurableKeepsMessagesUntilAcknowledged) {
  Subscribe({.patterns = {"a.*"}, .durable = "d"});
  const auto outcomes =
      Publish({{.subject = "a.1", .data = "1"}, {.subject = "b"}, {.subject = "a.2", .data = "2"}});
  EXPECT_TRUE(outcomes[0].stored && !outcomes[1].stored && outcomes[2].stored);
  for (const char* data : {"1", "2"}) {
    Reopen();
    Subscriber consumer = Subscribe({.durable = "d", .max_in_flight = 1});
    const Strings messages = consumer.WaitForEncoded(1);
    EXPECT_EQ(GetView(messages[0]).data(), data);
    ApplyAckChange(broker(), messages[0], AckChange::Action::kAck);
  }
  EXPECT_EQ(broker().durables().Get("d")->backlog_count, 0);
}

TEST_P(Contract, DeduplicatesBySubjectAndIdWithinWindow) {
  Subscriber subscriber = Subscribe({.patterns = {"*"}});
  const auto outcomes = Publish({{.subject = "a", .data = "1", .id = "x"},
                                 {.subject = "a", .data = "2", .id = "x"},
                                 {.subject = "b", .data = "3", .id = "x"},
                                 {.subject = "a", .data = "4"}});
  EXPECT_TRUE(outcomes[1].duplicate && !outcomes[1].stored && !outcomes[2].duplicate);
  EXPECT_EQ(outcomes[3].receivers, counts_receivers() ? 1 : 0);
  clock_.Advance(absl::Seconds(119));
  EXPECT_TRUE(Publish({{.subject = "a", .data = "5", .id = "x"}})[0].duplicate);
  clock_.Advance(absl::Seconds(2));
  Publish({{.subject = "a", .data = "6", .id = "x"}});
  EXPECT_EQ(subscriber.DequeuePayloads(), (Strings{"1", "3", "4", "6"}));
}

TEST_P(Contract, FailedOrUnroutedPublishDoesNotRecordItsId) {
  const wire::OutgoingMessage message{.subject = "a", .data = "1", .id = "x"};
  // A backend that cannot count receivers does not know that a publish had none.
  if (counts_receivers()) Publish({message});
  Subscriber subscriber = Subscribe({.patterns = {"a"}});
  EXPECT_EQ(GetPublishErrorReason({message, {.subject = "b"}}, {.require = Requirement::kReceiver}),
            "NO_RECEIVER");
  EXPECT_FALSE(Publish({message})[0].duplicate);
  EXPECT_EQ(subscriber.DequeuePayloads(), Strings{"1"});
  // The first copy was not stored, so a retry cannot satisfy the storage requirement.
  EXPECT_EQ(GetPublishErrorReason({message}, {.require = Requirement::kStorage}), "NOT_STORED");
}

// tests/unit/backends/embedded/deduplication_test.cc blocks the first copy's fsync.
TEST_P(Contract, ARetryOfAnUnconfirmedPublishIsStoredOnce) {
  Subscribe({.patterns = {"a"}, .durable = "d"});
  for (int i = 0; i < 50; ++i) {
    const std::string id = std::to_string(i);
    const PendingPublish first = StartPublish({{.subject = "a", .id = id}});
    const MessageOutcome retry = Publish({{.subject = "a", .id = id}})[0];
    EXPECT_TRUE(retry.duplicate && retry.stored);
    EXPECT_EQ(broker().durables().Get("d")->backlog_count, i + 1);
  }
}

TEST_P(Contract, StoredIdsSurviveRestart) {
  Subscribe({.patterns = {"a"}, .durable = "d"});
  const Messages messages = {{.subject = "a", .id = "x"}};
  Publish(messages);
  clock_.Advance(absl::Seconds(100));
  Reopen();
  EXPECT_TRUE(Publish(messages, {.require = Requirement::kStorage})[0].duplicate);
  clock_.Advance(absl::Seconds(25));
  EXPECT_FALSE(Publish(messages)[0].duplicate);
}

TEST_P(Contract, WaitForReportsOutcomeOfEachDurable) {
  using Outcome = Confirmation::Outcome;
  Publish({{.subject = "a"}});
  Subscriber live = Subscribe({.patterns = {"a"}});
  Publish({{.subject = "a", .id = "old"}});
  Subscriber acking = Subscribe({.patterns = {"a"}, .durable = "acking"});
  Subscriber rejecting = Subscribe({.patterns = {"a"}, .durable = "rejecting"});
  Subscribe({.patterns = {"a"}, .durable = "absent"});

  const PendingPublish waiting =
      StartPublish({{.subject = "a", .id = "old"}, {.subject = "a"}}, {.wait_for = WaitFor{}});
  ApplyAckChange(broker(), acking.WaitForEncoded(1)[0], AckChange::Action::kAck);
  ApplyAckChange(broker(), rejecting.WaitForEncoded(1)[0], AckChange::Action::kReject);
  EXPECT_FALSE(waiting.is_done());
  clock_.Advance(absl::Seconds(5));
  std::map<std::string, Outcome> outcomes;
  for (const Confirmation& confirmation : waiting.result().value().confirmations) {
    EXPECT_EQ(confirmation.message_index, 1U);
    outcomes[confirmation.durable] = confirmation.outcome;
  }
  EXPECT_EQ(outcomes, (std::map<std::string, Outcome>{{"acking", Outcome::kAcknowledged},
                                                      {"rejecting", Outcome::kDeadLettered},
                                                      {"absent", Outcome::kTimedOut}}));
}

TEST_P(Contract, MetadataStoreSurvivesRestart) {
  for (const char* key : {"x/1", "x/2", "y/1"}) {
    ASSERT_TRUE(broker().metadata_store().Put(key, "value").ok());
  }
  ASSERT_TRUE(broker().metadata_store().Delete("x/1").ok());
  Reopen();
  EXPECT_EQ(broker().metadata_store().List("x/").value(),
            (std::vector<std::pair<std::string, std::string>>{{"x/2", "value"}}));
  EXPECT_EQ(broker().metadata_store().Get("x/1").value(), std::nullopt);
}

TEST_P(Contract, DeleteIfDeletesOnlyTheValueThatThePredicateAccepted) {
  MetadataStore& store = broker().metadata_store();
  ASSERT_TRUE(store.Put("key", "old").ok());
  ASSERT_TRUE(store.DeleteIf("key", [](std::string_view value) { return value == "new"; }).ok());
  EXPECT_EQ(store.Get("key").value(), "old");
  ASSERT_TRUE(store.DeleteIf("key", [](std::string_view value) { return value == "old"; }).ok());
  EXPECT_EQ(store.Get("key").value(), std::nullopt);
  EXPECT_TRUE(store.DeleteIf("key", [](std::string_view) { return true; }).ok());
  if (!store.shared()) return;

  // The Put() stands for another gateway's write between the read and the deletion.
  ASSERT_TRUE(store.Put("key", "old").ok());
  const auto renew_and_accept = [&](std::string_view value) {
    return value == "old" && store.Put("key", "new").ok();
  };
  ASSERT_TRUE(store.DeleteIf("key", renew_and_accept).ok());
  EXPECT_EQ(store.Get("key").value(), "new");
}

}  // namespace
}  // namespace subgate::testing
