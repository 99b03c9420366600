// Opens data/v1, a store in format version 1. It is the image of a crash: its table files have rows
// of every kind, and one message is only in its write-ahead log. Never regenerate it. Add another
// store for each new version.
#include "tests/unit/backends/embedded/engine_fixture.h"

namespace subgate::testing {
namespace {

using absl::Seconds;
using ::testing::ElementsAre;

TEST(FormatTest, OpensAVersion1Store) {
  EngineFixture fixture;
  std::filesystem::copy(DATA_DIR "/v1", fixture.options.data_dir,
                        std::filesystem::copy_options::recursive);
  ThrowIfError(fixture.TryOpen());
  fixture.Advance(Seconds(10));

  const DurableInfo orders = fixture.GetInfo("orders");
  const DurableConfig config{"orders", {"orders.>"}, Seconds(20),    7,     Seconds(2), Seconds(90),
                             1 << 20,  true,         absl::Hours(1), false, false,      "ann"};
  EXPECT_TRUE(orders.config == config);
  EXPECT_EQ(orders.backlog_count, 2);
  EXPECT_EQ(orders.oldest_age, Seconds(10));
  EXPECT_TRUE(fixture.GetInfo("hook").config.callback && fixture.GetInfo("hook").config.ordered);
  EXPECT_THAT(fixture.ReadFingerprints(), ElementsAre("receipts"));
  EXPECT_EQ(ValueOrThrow(fixture.engine->metadata_store().Get("edge/key")), "value");
  const DeadLetter dead_letter = fixture.ListDeadLetters("orders").at(0);
  EXPECT_EQ(ParseMessage(dead_letter.message).data, "rejected");
  EXPECT_EQ(dead_letter.reason, "no such customer");

  // "nacked" is redelivered after a minute, and blocks its key until then.
  fixture.Publish({{"same key", "k", "orders.us"}});
  auto consumer = fixture.AttachConsumer(10, "orders");
  EXPECT_THAT(GetPayloads(consumer->Dequeue()), ElementsAre("logged"));
  // The ack id of "logged" that the server which wrote the store issued.
  fixture.Ack({{.ack_id = "BwHYqKAAAAAAAEAAnaiSAB"}});
  fixture.Advance(Seconds(50));
  const std::vector<ReceivedMessage> redelivered = consumer->Dequeue();
  ASSERT_THAT(GetPayloads(redelivered), ElementsAre("nacked"));
  EXPECT_EQ(redelivered[0].attempt, 2);
  ThrowIfError(fixture.Respond(redelivered[0], Action::kLeave));
  consumer = nullptr;

  ValueOrThrow(fixture.durables().Seek("orders", absl::InfinitePast()));
  EXPECT_THAT(fixture.ConsumeBacklog("orders"),
              ElementsAre("acked", "nacked", "logged", "same key"));
  EXPECT_THAT(fixture.ConsumeBacklog("hook"), ElementsAre("nacked"));
}

}  // namespace
}  // namespace subgate::testing
