// Components of the JetStream store, under faults that end-to-end tests rarely reach.
#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "absl/time/clock.h"
#include "server/backends/nats/store/channel.h"
#include "server/backends/nats/store/shared_state.h"
#include "server/backends/nats/store/volume.h"
#include "tests/support/nats_server.h"

namespace subgate::nats::js {
namespace {

TEST(Channel, DeliversFramesOnceAndInOrderDespiteLossAndReordering) {
  constexpr size_t kMaxPacket = 3000;
  std::mt19937 random(1);
  std::deque<std::string> to_receiver;
  std::deque<std::string> to_sender;
  const auto make_channel = [&](std::deque<std::string>& packets) {
    return Channel(
        {.gateway = "g", .max_packet_bytes = kMaxPacket, .send = [&](const std::string& packet) {
           EXPECT_LE(packet.size(), kMaxPacket);
           if (random() % 10 == 0) packets.push_front(packet);
           if (random() % 10 != 0) packets.push_back(packet);
         }});
  };
  Channel sender = make_channel(to_receiver);
  Channel receiver = make_channel(to_sender);
  std::vector<std::string> sent;
  std::vector<std::string> received;
  const auto deliver = [&](std::deque<std::string>& packets, Channel& destination) {
    for (const std::string& bytes : std::exchange(packets, {})) {
      Packet packet;
      ASSERT_TRUE(UnpackVersioned(bytes, packet));
      destination.Receive(packet, [&](const Frame& frame) { received.emplace_back(frame.body); });
    }
  };
  for (int round = 0; round < 300 || sender.backlog() > 0; ++round) {
    ASSERT_LT(round, 100'000);
    if (round < 300) {
      sent.push_back(std::to_string(round) + std::string(random() % 3 * (random() % 4000), 'x'));
      sender.Send({.body = sent.back()});
    }
    sender.Flush();
    sender.Beat();
    deliver(to_receiver, receiver);
    receiver.Beat();
    deliver(to_sender, sender);
  }
  EXPECT_EQ(received, sent);
}

class JetStreamStoreTest : public ::testing::Test {
 protected:
  JetStreamStoreTest() {
    EXPECT_TRUE(connection_->WaitForFirstAttempt().ok());
    EXPECT_TRUE(
        first_bucket_.Persist([&] { return first_bucket_.stream().Ensure().status(); }).ok());
    EXPECT_TRUE(first_bucket_.Persist([&] { return files_.Ensure().status(); }).ok());
  }
  ~JetStreamStoreTest() override {
    connection_->Close();
    nats_.clear();
    std::filesystem::remove_all(directory_);
  }

  std::shared_ptr<Volume> TakeOver() {
    return Volume::Dequeue(files_, *clock_, Volume::Inspect(files_).value(), INT64_MAX, 0).value();
  }

  const std::string directory_ = ::testing::TempDir() + "subgate-" + GenerateUniqueToken();
  std::list<testing::NatsServer> nats_ = testing::StartNats(directory_);
  const std::unique_ptr<Clock> clock_ = NewSystemClock();
  const std::unique_ptr<Connection> connection_ =
      Connection::Open({.urls = {nats_.front().url()}}, {.name = "test"}, *clock_).value();
  Stream files_{*connection_, kFileStream};
  Bucket first_bucket_{*connection_, *clock_, "one", [](uint64_t) {}};
  Bucket second_bucket_{*connection_, *clock_, "other", [](uint64_t) {}};
};

TEST_F(JetStreamStoreTest, TakeoverReadsAllWritesAndFencesTheOldWriter) {
  const std::shared_ptr<Volume> old = TakeOver();
  const Volume::File log = old->Create("log", /*paged=*/false).value();
  const Volume::File table = old->Create("table", /*paged=*/true).value();
  const Volume::Head outdated = Volume::Inspect(files_).value();
  ASSERT_TRUE(old->Write(log, 0, "ab").ok() && old->Write(log, 2, "cd").ok());
  ASSERT_TRUE(old->Write(table, 0, "pa").ok() && old->Write(table, 0, "page").ok());
  EXPECT_FALSE(Volume::Dequeue(files_, *clock_, outdated, INT64_MAX, 0).ok());

  const std::shared_ptr<Volume> next = TakeOver();
  EXPECT_GT(next->term(), old->term());
  EXPECT_FALSE(old->Write(log, 4, "ef").ok());
  EXPECT_FALSE(old->Delete("table").ok());
  Volume::Cursor cursor;
  EXPECT_EQ(next->Find("log")->size, 4U);
  EXPECT_EQ(next->ReadLog(log, cursor).value(), "abcd");
  EXPECT_EQ(*next->ReadPage(*next->Find("table"), 0).value(), "page");

  EXPECT_FALSE(Volume::Inspect(files_)->vacant);
  ASSERT_TRUE(next->Resign().ok());
  EXPECT_TRUE(Volume::Inspect(files_)->vacant);
}

TEST_F(JetStreamStoreTest, GatewaysReadAndWatchSharedMetadata) {
  SharedState writer(first_bucket_, *clock_);
  SharedState reader(second_bucket_, *clock_);
  std::vector<std::string> changed;
  const auto watch = reader.Watch("x/", [&](std::string_view key) { changed.emplace_back(key); });
  const std::string binary_key("x/* >\0.", 7);
  ASSERT_TRUE(writer.Put(binary_key, "").ok() && writer.Put("y/1", "1").ok());
  ASSERT_TRUE(reader.Put("x/own", "2").ok());
  EXPECT_EQ(reader.Get(binary_key).value(), "");
  ASSERT_TRUE(writer.Delete(binary_key).ok());
  EXPECT_EQ(reader.List("x/").value(),
            (std::vector<std::pair<std::string, std::string>>{{"x/own", "2"}}));
  EXPECT_EQ(changed, (std::vector{binary_key, binary_key}));
  EXPECT_TRUE(
      wire::HasReason(writer.Put("z", std::string(1 << 20, 'z')), wire::Reason::kLimitReached));
}

TEST_F(JetStreamStoreTest, LeaseTransfersOnlyAfterExpiryOrRelease) {
  SharedState holder(first_bucket_, *clock_);
  SharedState competitor(second_bucket_, *clock_);
  EXPECT_TRUE(holder.AcquireLease("job").value());
  EXPECT_FALSE(competitor.AcquireLease("job").value());
  const absl::Time renewal_time = clock_->Now();
  EXPECT_TRUE(holder.AcquireLease("job").value());
  while (!competitor.AcquireLease("job").value()) {
    ASSERT_TRUE(second_bucket_.Sync().ok());
    absl::SleepFor(absl::Milliseconds(50));
  }
  const absl::Time acquire_time = clock_->Now();
  EXPECT_GE(acquire_time - renewal_time, kLeaseDuration);
  EXPECT_FALSE(holder.AcquireLease("job").value());

  competitor.GiveUpLeases();
  while (!holder.AcquireLease("job").value()) ASSERT_TRUE(first_bucket_.Sync().ok());
  EXPECT_LT(clock_->Now() - acquire_time, kLeaseDuration);
}

}  // namespace
}  // namespace subgate::nats::js
