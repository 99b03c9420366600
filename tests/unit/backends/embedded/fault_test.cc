// The durable engine under power loss, a full or failing disk, and damaged files.
#include <random>
#include <set>

#include "tests/unit/backends/embedded/engine_fixture.h"
#include "tests/unit/backends/embedded/store_files.h"

namespace subgate::testing {
namespace {

namespace fs = std::filesystem;
using absl::Seconds;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using wire::Reason;

constexpr uint64_t kAmpleFreeBytes = uint64_t{1} << 40;

class StorageFaultTest : public EngineTest {
 protected:
  // Closes the engine without a flush, so that the last commits are only in the write-ahead log.
  void SimulatePowerLoss() {
    disk->CutPowerAfter(0);
    Close();
    disk->RestorePower(0);
  }
  std::vector<fs::path> FindFiles(const char* extension) const {
    std::vector<fs::path> files;
    for (const auto& file : fs::directory_iterator(directory / "data/db")) {
      if (file.path().extension() == extension) files.push_back(file);
    }
    return files;
  }
  void CorruptLargestFile(const char* extension) const {
    const auto get_size = [](const fs::path& path) { return fs::file_size(path); };
    const fs::path path = std::ranges::max(FindFiles(extension), {}, get_size);
    ZeroBytes(path, get_size(path) / 2, 8);
  }
  void ExpectDamageError() {
    // The second attempt shows that the first did not reset the store.
    for (int i = 0; i < 2; ++i) {
      EXPECT_THAT(TryOpen(), FailsWith(Reason::kStorageFailed, options.data_dir + " is damaged"));
    }
  }
};

TEST_F(StorageFaultTest, DeadLetterEventIsPublishedAfterFailedCommitIsRetried) {
  CreateDurable();
  Publish({{"poison"}});
  const auto consumer = AttachConsumer();
  const ReceivedMessage message = consumer->Dequeue().at(0);
  disk->FailSyncs(true);
  EXPECT_THAT(ApplyAckChanges({{message.ack_id, Action::kReject}}).status(),
              FailsWith(Reason::kStorageFailed, "cannot write"));
  disk->FailSyncs(false);
  AdvanceUntil([this] { return GetMetric("subgate_store_writable") == 1; });
  WaitForStorage();
  EXPECT_EQ(ListDeadLetters().size(), 1U);
  EXPECT_EQ(events.size(), 1U);
}

TEST_F(StorageFaultTest, PowerLossKeepsConfirmedPublishesAndAcks) {
  CreateDurable();
  std::mt19937 random(1);
  std::set<std::string> confirmed;  // Confirmed publishes for which no ack was sent.
  std::set<std::string> acked;
  int next_number = 0;
  const auto dequeue_unacked = [&](TestConsumer& consumer) {
    std::vector<ReceivedMessage> received = consumer.Dequeue();
    for (const ReceivedMessage& message : received) EXPECT_FALSE(acked.contains(message.data));
    return received;
  };
  for (int round = 0; round < 40; ++round) {
    auto consumer = AttachConsumer(5);
    disk->CutPowerAfter(static_cast<int>(random() % 60));
    for (bool has_power = true; has_power;) {
      std::vector<std::pair<std::string, std::future<absl::Status>>> publishes;
      for (int i = 0; i < 4; ++i) {
        const std::string data = std::to_string(next_number) + std::string(random() % 20'000, '.');
        ++next_number;
        publishes.emplace_back(data, StartPublish({{data}}));
      }
      for (auto& [data, publish_status] : publishes) {
        has_power = publish_status.get().ok();
        if (has_power) confirmed.insert(data);
      }
      std::vector<ReceivedMessage> received = dequeue_unacked(*consumer);
      received.resize(std::min<size_t>(received.size(), 3));
      for (const ReceivedMessage& message : received) confirmed.erase(message.data);
      if (!TryAck(received).ok()) continue;
      for (const ReceivedMessage& message : received) acked.insert(message.data);
      if (random() % 4 == 0) clock.Advance(Seconds(5));  // Triggers compactions.
    }
    engine->BeginDrain();
    consumer = nullptr;
    Close();
    disk->RestorePower(random());
    if (round % 3 == 0) {  // A second power loss, during recovery.
      disk->CutPowerAfter(static_cast<int>(random() % 30));
      TryOpen().IgnoreError();
      Close();
      disk->RestorePower(random());
    }
    ThrowIfError(TryOpen());
  }
  Advance(absl::Minutes(5));
  ValueOrThrow(durables().RequeueDeadLetters("d", {}));
  EXPECT_GT(acked.size(), 50);
  EXPECT_GT(confirmed.size(), 50);
  for (const std::string& data : ConsumeBacklog()) {
    EXPECT_FALSE(acked.contains(data));
    confirmed.erase(data);
  }
  EXPECT_EQ(confirmed.size(), 0);
  EXPECT_EQ(GetInfo().backlog_bytes, 0);
  EXPECT_EQ(CountMessageRows(), 0);
}

TEST_F(StorageFaultTest, QueuedPublishesShareOneSync) {
  CreateDurable();
  std::promise<void> is_blocked;
  std::promise<void> unblock;
  engine->Store(
      {}, {}, {},
      [&](const absl::Status&) {
        is_blocked.set_value();
        unblock.get_future().wait();
      },
      nullptr);
  is_blocked.get_future().wait();
  const int64_t syncs_before = disk->CountSyncs(".log");
  std::future<absl::Status> last_publish;
  for (int i = 0; i < 100; ++i) last_publish = StartPublish({{"x"}});
  unblock.set_value();
  ThrowIfError(last_publish.get());
  EXPECT_EQ(disk->CountSyncs(".log") - syncs_before, 1);
}

TEST_F(StorageFaultTest, FailedSyncRejectsAndRollsBackThePublish) {
  CreateDurable({.retention = absl::Hours(1)});
  ThrowIfError(TryPublish({{"acked"}, {"kept"}}, "first"));
  auto consumer = AttachConsumer(1);
  const std::vector<ReceivedMessage> in_flight = consumer->Dequeue();
  disk->FailSyncs(true);
  EXPECT_THAT(TryPublish({{"rejected"}}, "second"),
              FailsWith(Reason::kStorageFailed, "Input/output error"));
  EXPECT_THAT(TryAck(in_flight), FailsWith(Reason::kStorageFailed, options.data_dir));
  Advance(Seconds(3));
  EXPECT_THAT(TryPublish({{"rejected too"}}), FailsWith(Reason::kStorageFailed, "cannot write"));
  EXPECT_TRUE(ValueOrThrow(engine->Admit(MakeBatch({{"live", "", "b"}}), {})).empty());
  EXPECT_EQ(GetMetric("subgate_store_writable"), 0);
  EXPECT_EQ(GetInfo().backlog_count, 1);

  disk->FailSyncs(false);
  Advance(Seconds(1));
  ThrowIfError(TryPublish({{"later"}}, "third"));
  EXPECT_THAT(GetPayloads(consumer->Dequeue()), ElementsAre("kept"));
  consumer = nullptr;
  SimulatePowerLoss();
  ThrowIfError(TryOpen());
  EXPECT_EQ(GetInfo().backlog_count, 2);
  EXPECT_THAT(ReadFingerprints(), ElementsAre("first", "third"));
  EXPECT_THAT(ConsumeBacklog(), ElementsAre("kept", "later"));
  Advance(absl::Hours(1));
  EXPECT_EQ(CountMessageRows(), 0);
}

TEST_F(StorageFaultTest, RecoversFromAPartialWriteOnceSpaceIsFree) {
  CreateDurable();
  Strings expected;
  for (const uint64_t free_bytes : {0, 3, 100, 50'000}) {
    expected.push_back(std::to_string(free_bytes));
    Publish({{expected.back()}});
    WaitForStorage();
    disk->SetFreeBytes(free_bytes);
    EXPECT_THAT(TryPublish({{std::string(100'000, 'x')}}),
                FailsWith(Reason::kStorageFailed, "free disk space"));
    Advance(Seconds(2));
    EXPECT_FALSE(TryPublish({{"no"}}).ok());
    disk->SetFreeBytes(kAmpleFreeBytes);
    Advance(Seconds(1));
  }
  EXPECT_EQ(ConsumeBacklog(), expected);
}

TEST_F(StorageFaultTest, NearlyFullDiskRejectsPublishesButNotAcks) {
  CreateDurable();
  Publish({{"kept"}});
  disk->SetFreeBytes(1 << 20);
  Advance(Seconds(1));
  EXPECT_THAT(TryPublish({{"no"}}), FailsWith(Reason::kStorageFailed, "full disk"));
  EXPECT_THAT(ConsumeBacklog(), ElementsAre("kept"));
  disk->SetFreeBytes(kAmpleFreeBytes);
  Advance(Seconds(1));
  Publish({{"yes"}});
}

TEST_F(StorageFaultTest, ReportsALockedStore) {
  EXPECT_THAT(DurableEngine::Open({options.data_dir}, options, environment, nullptr).status(),
              FailsWith(Reason::kStorageFailed, options.data_dir + " is in use"));
  EXPECT_EQ(fs::status(options.data_dir).permissions(), fs::perms::owner_all);
}

TEST_F(StorageFaultTest, ReportsANewerFormatVersion) {
  Close();
  WriteFile(directory / "data/FORMAT", "subgate store 2\n");
  EXPECT_THAT(TryOpen(), FailsWith(Reason::kStorageFailed, "newer format version 2"));
}

TEST_F(StorageFaultTest, ReportsAMissingOrOverwrittenFile) {
  CreateDurable();
  Publish({{"x"}});
  Restart();
  AdvanceUntil([&] { return FindFiles(".log").size() == 1; });
  SimulatePowerLoss();
  fs::rename(directory / "data", directory / "intact");
  int case_count = 0;
  for (const auto& file : fs::recursive_directory_iterator(directory / "intact")) {
    const std::string name = file.path().filename();
    const bool is_log = name.ends_with(".log");
    if (!is_log && !name.ends_with(".sst") && !name.starts_with("MANIFEST") && name != "CURRENT" &&
        name != "FORMAT" && name != "db") {
      continue;
    }
    for (const bool remove : {true, false}) {
      if (!remove && (is_log || file.is_directory())) continue;
      SCOPED_TRACE(name + (remove ? " removed" : " overwritten"));
      fs::remove_all(directory / "data");
      fs::copy(directory / "intact", directory / "data", fs::copy_options::recursive);
      const fs::path damaged_path = directory / "data" / fs::relative(file, directory / "intact");
      if (remove) {
        fs::remove_all(damaged_path);
      } else {
        WriteFile(damaged_path, std::string(file.file_size(), '?'));
      }
      ExpectDamageError();
      Close();
      ++case_count;
    }
  }
  EXPECT_GE(case_count, 12);
}

TEST_F(StorageFaultTest, ReportsDamageInTheMiddleOfTheLog) {
  CreateDurable();
  for (int i = 0; i < 10; ++i) Publish({{std::string(1000, 'x')}});
  SimulatePowerLoss();
  CorruptLargestFile(".log");
  ExpectDamageError();
}

TEST_F(StorageFaultTest, DamagedBlockEndsOnlyItsConsumersAndCanBeSkipped) {
  CreateDurable();
  CreateDurable({.name = "other", .patterns = {"b"}});
  Publish({{std::string(200'000, 'x')}, {"fine", "", "b"}});
  Restart();
  Close();
  CorruptLargestFile(".sst");
  ThrowIfError(TryOpen());
  const auto consumer = AttachConsumer();
  EXPECT_THAT(consumer->Dequeue(), IsEmpty());
  EXPECT_THAT(consumer->ended(), FailsWith(Reason::kStorageFailed, "is damaged"));
  EXPECT_THAT(ConsumeBacklog("other"), ElementsAre("fine"));
  EXPECT_EQ(ValueOrThrow(durables().Seek("d", absl::InfiniteFuture())).backlog_count, 0);
}

TEST_F(StorageFaultTest, DamagedIndexFileEndsTheConsumerWithAnError) {
  constexpr size_t kMessageCount = 1500;  // Their backlog rows fill more than two files.
  CreateDurable();
  for (size_t i = 0; i < kMessageCount; ++i) Publish({{"x"}});
  Close();
  const fs::path second_file = CompactIntoSmallFiles(options.data_dir, "default");
  FlipBit(second_file, 10, 0);
  ThrowIfError(TryOpen());
  const auto consumer = AttachConsumer(kMessageCount);
  EXPECT_LT(consumer->Dequeue().size(), kMessageCount);
  EXPECT_THAT(consumer->ended(),
              FailsWith(Reason::kStorageFailed, second_file.filename().string()));
}

}  // namespace
}  // namespace subgate::testing
