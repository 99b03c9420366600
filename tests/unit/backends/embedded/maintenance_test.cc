// Limits, retention, administration and disk space.
#include "server/broker/fingerprint.h"
#include "tests/unit/backends/embedded/engine_fixture.h"

namespace subgate::testing {
namespace {

using absl::Seconds;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;
using wire::Reason;
using MaintenanceTest = EngineTest;

// Its encoded size is 100 bytes.
TestMessage Make100ByteMessage(char letter, const char* subject = "a") {
  return {std::string(95, letter), "", subject};
}

std::string GetFirstLetters(const Strings& data) {
  std::string letters;
  for (const std::string& text : data) letters += text.front();
  return letters;
}

TEST_F(MaintenanceTest, AFullBacklogRejectsTheWholeBatchAndSuggestsACommand) {
  CreateDurable({.name = "it's", .max_backlog_bytes = 200});
  CreateDurable({.name = "other", .patterns = {"b"}});
  Publish({Make100ByteMessage('1'), Make100ByteMessage('2')});
  EXPECT_THAT(TryPublish({Make100ByteMessage('3', "b"), Make100ByteMessage('4')}),
              FailsWith(Reason::kBacklogFull, "`subgate durable seek 'it'\\''s' --end`"));
  EXPECT_EQ(GetInfo("other").backlog_count, 0);

  const auto consumer = AttachConsumer(10, "it's");
  for (const ReceivedMessage& message : consumer->Dequeue())
    ThrowIfError(Respond(message, Action::kReject));
  EXPECT_THAT(TryPublish({Make100ByteMessage('5')}),
              FailsWith(Reason::kBacklogFull, "durable dead purge"));
  EXPECT_EQ(ValueOrThrow(durables().PurgeDeadLetters("it's", {})), 2);
  Publish({Make100ByteMessage('6')});
}

TEST_F(MaintenanceTest, AnAdmissionReservesCapacityUntilDestroyed) {
  CreateDurable({.max_backlog_bytes = 100});
  Admission admission = ValueOrThrow(engine->Admit(MakeBatch({Make100ByteMessage('1')}), {}));
  EXPECT_THAT(TryPublish({Make100ByteMessage('2')}), FailsWith(Reason::kBacklogFull, "\"d\""));
  admission = {};
  Publish({Make100ByteMessage('3')});
}

TEST_F(MaintenanceTest, LimitsAreExactForALargeSetOfDurables) {
  for (int i = 0; i < 40; ++i) CreateDurable({.name = std::to_string(i)});
  CreateDurable({.name = "small", .patterns = {"a", "b"}, .max_backlog_bytes = 5000});
  const auto admit = [&](const char* subject) {
    return engine->Admit(MakeBatch({Make100ByteMessage('x', subject)}), {});
  };
  // The second round shows that the first has released all of its reservations and credit.
  for (int round = 0; round < 2; ++round) {
    std::vector<Admission> admissions;
    admissions.reserve(50);
    for (int i = 0; i < 50; ++i) admissions.push_back(ValueOrThrow(admit(i < 5 ? "a" : "b")));
    for (const char* subject : {"a", "b"}) {
      EXPECT_THAT(admit(subject).status(), FailsWith(Reason::kBacklogFull, "5000 of its 5000"));
    }
  }
}

TEST_F(MaintenanceTest, TheTotalLimitNamesTheLargestBacklogAndExcludesCallbacks) {
  options.max_backlog_bytes = 300;
  Restart();
  CreateDurable({.name = "big"});
  CreateDurable({.name = "small", .patterns = {"b"}});
  CreateDurable({.name = "hook", .patterns = {"c"}, .callback = true});
  Publish({Make100ByteMessage('1'), Make100ByteMessage('2'), Make100ByteMessage('3', "b"),
           Make100ByteMessage('4', "c")});
  Restart();
  EXPECT_THAT(TryPublish({Make100ByteMessage('5', "b")}),
              FailsWith(Reason::kBacklogFull, "\"big\""));
  Publish({Make100ByteMessage('6', "c")});
  ThrowIfError(durables().Delete("big"));
  Publish({Make100ByteMessage('7', "b")});
}

TEST_F(MaintenanceTest, DropOldestRemovesDeadLettersFirst) {
  CreateDurable({.max_backlog_bytes = 300, .drop_oldest = true});
  Publish({Make100ByteMessage('1'), Make100ByteMessage('2'), Make100ByteMessage('3')});
  auto consumer = AttachConsumer();
  ThrowIfError(Respond(consumer->Dequeue().at(2), Action::kReject));
  Publish({Make100ByteMessage('4'), Make100ByteMessage('5')});
  WaitForStorage();
  consumer = nullptr;
  EXPECT_THAT(ListDeadLetters(), IsEmpty());
  EXPECT_EQ(GetMetric("subgate_durable_dropped_total"), 1);
  EXPECT_EQ(GetFirstLetters(ConsumeBacklog()), "245");
  EXPECT_EQ(CountMessageRows(), 0);
}

TEST_F(MaintenanceTest, TheCallbackLimitTrimsTheLargestCallback) {
  options.max_callback_backlog_bytes = 550;
  Restart();
  CreateDurable({.name = "big", .callback = true});
  CreateDurable({.name = "small", .patterns = {"b"}, .callback = true});
  Publish({Make100ByteMessage('1', "b"), Make100ByteMessage('2', "b")});
  for (const char letter : {'3', '4', '5', '6', '7'}) Publish({Make100ByteMessage(letter)});
  WaitForStorage();
  EXPECT_EQ(GetFirstLetters(ConsumeBacklog("big")), "567");
  EXPECT_EQ(GetFirstLetters(ConsumeBacklog("small")), "12");
  ThrowIfError(durables().Delete("big"));
  EXPECT_EQ(GetMetric("subgate_durable_dropped_total"), 2);
}

TEST_F(MaintenanceTest, RetainedMessagesReplayUntilTheyExpire) {
  CreateDurable({.retention = Seconds(60)});
  Publish({{"old"}});
  Advance(Seconds(30));
  const absl::Time middle = clock.WallTime();
  Publish({{"new"}});
  ConsumeBacklog();
  Restart();
  EXPECT_EQ(ValueOrThrow(durables().Seek("d", middle)).backlog_count, 1);
  EXPECT_EQ(ValueOrThrow(durables().Seek("d", absl::InfinitePast())).oldest_age, Seconds(30));
  EXPECT_THAT(ConsumeBacklog(), ElementsAre("old", "new"));
  Advance(Seconds(30));
  ValueOrThrow(durables().Seek("d", absl::InfinitePast()));
  EXPECT_THAT(ConsumeBacklog(), ElementsAre("new"));
  Advance(Seconds(30));
  EXPECT_EQ(CountMessageRows(), 0);
}

TEST_F(MaintenanceTest, NewRetentionCoversTheBacklogAndIsBoundedByItsLimit) {
  CreateDurable({.max_backlog_bytes = 200});
  Publish({Make100ByteMessage('1')});
  ValueOrThrow(
      durables().Update("d", [](DurableConfig& config) { config.retention = absl::Hours(1); }));
  ConsumeBacklog();
  ValueOrThrow(durables().Seek("d", absl::InfinitePast()));
  EXPECT_EQ(GetFirstLetters(ConsumeBacklog()), "1");
  Publish({Make100ByteMessage('2')});
  Publish({Make100ByteMessage('3')});
  Advance(Seconds(1));
  ValueOrThrow(durables().Seek("d", absl::InfinitePast()));
  EXPECT_EQ(GetFirstLetters(ConsumeBacklog()), "23");
}

TEST_F(MaintenanceTest, JobsOfManyStepsFinish) {
  CreateDurable({.max_attempts = 1, .retention = absl::Hours(1)});
  constexpr int kCount = 1200;  // Each in a block of its own.
  for (int i = 0; i < kCount; ++i) Publish({{std::to_string(i)}});
  EXPECT_EQ(ValueOrThrow(durables().Seek("d", absl::InfiniteFuture())).backlog_count, 0);
  EXPECT_EQ(ValueOrThrow(durables().Seek("d", absl::InfinitePast())).backlog_count, kCount);
  auto consumer = AttachConsumer(kCount);
  EXPECT_EQ(consumer->Dequeue().size(), kCount);
  Advance(Seconds(30));
  EXPECT_EQ(ValueOrThrow(durables().RequeueDeadLetters("d", {})), kCount);
  const std::vector<ReceivedMessage> again = consumer->Dequeue();
  EXPECT_EQ(again.size(), kCount);
  EXPECT_TRUE(std::ranges::is_sorted(again, {}, &ReceivedMessage::sequence));

  // A restart in the middle of the removal resumes it.
  ThrowIfError(durables().Delete("d"));
  EXPECT_THAT(consumer->ended(), FailsWith(Reason::kDurableNotFound, "deleted"));
  consumer = nullptr;
  Restart();
  CreateDurable();
  EXPECT_THAT(ConsumeBacklog(), IsEmpty());
  for (int i = 0; i < 5; ++i) WaitForStorage();
  EXPECT_EQ(CountMessageRows(), 0);
}

TEST_F(MaintenanceTest, SettingsAreValidatedAndPersisted) {
  const auto create = [&](const DurableConfig& config) {
    return durables().Create(config).status();
  };
  const DurableConfig valid{"d", {"a", "b"}, Seconds(1), 2,    Seconds(3), Seconds(4),
                            5,   true,       Seconds(6), true, true,       "ann"};
  const auto expect_rejected = [&](auto field, auto value, const char* substring) {
    DurableConfig invalid = valid;
    invalid.*field = std::move(value);
    EXPECT_THAT(create(invalid), FailsWith(Reason::kInvalidArgument, substring));
  };
  expect_rejected(&DurableConfig::name, "a b", "name");
  expect_rejected(&DurableConfig::patterns, Strings(), "subject");
  expect_rejected(&DurableConfig::ack_wait, Seconds(0), "ack_wait");
  expect_rejected(&DurableConfig::max_attempts, 0, "max_attempts");
  expect_rejected(&DurableConfig::min_backoff, Seconds(5), "above max_backoff");
  expect_rejected(&DurableConfig::max_backlog_bytes, -1, "max_backlog_bytes");
  expect_rejected(&DurableConfig::retention, absl::InfiniteDuration(), "retention");
  ThrowIfError(create(valid));
  options.max_durables = 1;
  Restart();
  EXPECT_TRUE(GetInfo().config == valid);
  ThrowIfError(create(valid));
  EXPECT_THAT(create({"d", {"a", "b"}}), FailsWith(Reason::kDurableConflict, "other settings"));
  EXPECT_THAT(create({"e", {"a"}}), FailsWith(Reason::kLimitReached, "limit of 1"));
}

TEST_F(MaintenanceTest, AnUpdateIsRetriedIfAnotherCameFirst) {
  CreateDurable();
  int edit_count = 0;
  const DurableInfo info = ValueOrThrow(durables().Update("d", [&](DurableConfig& config) {
    ++edit_count;
    config.max_attempts = 3;
    if (edit_count > 1) return;
    ValueOrThrow(durables().Update("d", [](DurableConfig& other) { other.ordered = true; }));
  }));
  EXPECT_EQ(edit_count, 2);
  EXPECT_EQ(info.config.max_attempts, 3);
  EXPECT_TRUE(info.config.ordered);
}

TEST_F(MaintenanceTest, AcksDuringAStoreFailureAreAllSaved) {
  CreateDurable();
  // The key's queue spills, so the row with the unkeyed messages is only partly in memory.
  std::vector<TestMessage> messages(1100, {"keyed", "k"});
  messages.insert(messages.end(), {{"1"}, {"2"}, {"3"}});
  Publish(messages);
  auto consumer = AttachConsumer();
  std::vector<ReceivedMessage> received;
  AdvanceUntil([&] {
    received.append_range(consumer->Dequeue());
    return received.size() == 4;
  });
  disk->FailSyncs(true);
  EXPECT_FALSE(TryAck({received[1]}).ok());
  EXPECT_FALSE(TryAck({received[2]}).ok());
  disk->FailSyncs(false);
  Advance(Seconds(1));
  Ack({received[0], received[3]});
  consumer = nullptr;
  Restart();
  EXPECT_EQ(ValueOrThrow(durables().Seek("d", absl::InfiniteFuture())).backlog_count, 0);
  EXPECT_EQ(GetMetric("subgate_durable_dropped_total"), 1099);
  EXPECT_EQ(CountMessageRows(), 0);
}

TEST_F(MaintenanceTest, NewSubjectsApplyToLaterPublishes) {
  CreateDurable();
  Publish({{"1"}, {"2", "", "b"}});
  ValueOrThrow(durables().Update("d", [](DurableConfig& config) { config.patterns = {"b"}; }));
  Publish({{"3"}, {"4", "", "b"}});
  const ReceivedMessage first = ParseMessage(ValueOrThrow(durables().Peek("d", 0)).value());
  const ReceivedMessage second =
      ParseMessage(ValueOrThrow(durables().Peek("d", first.sequence)).value());
  EXPECT_THAT(GetPayloads({first, second}), ElementsAre("1", "4"));
  EXPECT_EQ(ValueOrThrow(durables().Peek("d", second.sequence)), std::nullopt);
  EXPECT_THAT(ConsumeBacklog(), ElementsAre("1", "4"));
}

TEST_F(MaintenanceTest, TheOldestAgeIsScrapedWithoutAQuery) {
  CreateDurable();
  Publish({{"1"}});
  Advance(Seconds(10));
  Publish({{"2"}});
  EXPECT_EQ(GetMetric("subgate_durable_oldest_age_seconds"), 10);
  const auto consumer = AttachConsumer(1);
  Ack(consumer->Dequeue());
  Advance(Seconds(1));
  EXPECT_EQ(GetMetric("subgate_durable_oldest_age_seconds"), 1);
}

TEST_F(MaintenanceTest, FingerprintsExpireByCountAndByAge) {
  const std::string first(sizeof(Fingerprint), 'a');
  const std::string second(sizeof(Fingerprint), 'b');
  const std::string third(sizeof(Fingerprint), 'c');
  options.max_duplicate_ids = 2;
  Restart();
  CreateDurable();
  for (const std::string& fingerprint : {first, second, third}) {
    ThrowIfError(TryPublish({{"x"}}, fingerprint));
    Advance(Seconds(30));
  }
  Restart();
  EXPECT_THAT(ReadFingerprints(), ElementsAre(second, third));
  Advance(Seconds(60));
  options.duplicate_window = absl::Hours(1);  // This would expose a row that was not removed.
  Restart();
  EXPECT_THAT(ReadFingerprints(), ElementsAre(third));
}

TEST_F(MaintenanceTest, MetadataSurvivesARestart) {
  for (const char* key : {"a/1", "a/2", "a/3", "b"})
    ThrowIfError(engine->metadata_store().Put(key, key));
  ThrowIfError(engine->metadata_store().Delete("a/2"));
  Restart();
  EXPECT_THAT(ValueOrThrow(engine->metadata_store().List("a/")),
              ElementsAre(Pair("a/1", "a/1"), Pair("a/3", "a/3")));
  EXPECT_EQ(ValueOrThrow(engine->metadata_store().List("")).size(), 3);
  EXPECT_EQ(ValueOrThrow(engine->metadata_store().Get("b")), "b");
  EXPECT_EQ(ValueOrThrow(engine->metadata_store().Get("a/2")), std::nullopt);
}

TEST_F(MaintenanceTest, AnUnconsumedDurablePinsOnlyItsOwnMessages) {
  CreateDurable({.name = "stuck", .patterns = {"s"}});
  CreateDurable({.name = "1"});
  CreateDurable({.name = "2"});
  std::vector<TestMessage> batch;
  batch.reserve(200);
  for (int i = 0; i < 200; ++i) {
    batch.push_back(
        {std::string(10'000, static_cast<char>('a' + i / 10)), "", i % 10 == 0 ? "s" : "a"});
  }
  for (int i = 0; i < 5; ++i) Publish(batch);
  EXPECT_LT(GetDiskBytes(), 11'000'000) << "a message is stored once";
  ConsumeBacklog("1");
  ConsumeBacklog("2");
  AdvanceUntil(
      [&] { return GetDiskBytes() < 2 * static_cast<uint64_t>(GetInfo("stuck").backlog_bytes); });
  Restart();
  EXPECT_EQ(GetFirstLetters(ConsumeBacklog("stuck")).substr(80), "abcdefghijklmnopqrst");
  AdvanceUntil([&] { return GetDiskBytes() < 200'000; });
}

}  // namespace
}  // namespace subgate::testing
