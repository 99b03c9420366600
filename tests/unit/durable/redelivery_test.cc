// Redelivery after a broken stream, and the locking rules that callers rely on.
#include <string>

#include "gmock/gmock.h"
#include "server/durable/metrics_collector.h"
#include "server/durable/subscription.h"
#include "tests/unit/durable/memory_engine.h"

namespace subgate::durable {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using Action = AckChange::Action;

TEST(RedeliveryTest, ABrokenStreamsMessagesAreRedeliveredAloneAndUncharged) {
  MemoryEngine engine;
  engine.AppendRow({0, 0, 0, 0, 0});
  EXPECT_THAT(engine.Receive(*engine.Attach(3)), SizeIs(3));
  const auto consumer = engine.Attach(10);
  for (const uint64_t sequence : {1, 2, 3}) {
    const std::vector<TestDelivery> deliveries = engine.Receive(*consumer);
    ASSERT_THAT(GetSequences(deliveries), ElementsAre(sequence));
    EXPECT_EQ(deliveries[0].attempt, 1);
    engine.Respond(deliveries[0], Action::kAck);
  }
  EXPECT_THAT(GetSequences(engine.Receive(*consumer)), ElementsAre(4, 5));
}

TEST(RedeliveryTest, AnIsolatedMessageGoesToAConsumerWithNothingInFlight) {
  MemoryEngine engine;
  engine.AppendRow({0});
  const auto busy = engine.Attach(10);
  const TestDelivery first = engine.Receive(*busy).at(0);
  engine.AppendRow({0, 0});
  EXPECT_THAT(engine.Receive(*engine.Attach(10)), SizeIs(2));
  engine.AppendRow({0});
  EXPECT_THAT(engine.Receive(*busy), IsEmpty());

  const auto idle = engine.Attach(10);
  EXPECT_THAT(GetSequences(engine.Receive(*idle)), ElementsAre(2));
  engine.Respond(first, Action::kAck);
  EXPECT_THAT(GetSequences(engine.Receive(*busy)), ElementsAre(3));
}

TEST(RedeliveryTest, ANackEndsTheIsolation) {
  MemoryEngine engine;
  engine.AppendRow({0});
  EXPECT_THAT(engine.Receive(*engine.Attach(10)), SizeIs(1));
  engine.AppendRow({0});
  const auto consumer = engine.Attach(10);
  const std::vector<TestDelivery> deliveries = engine.Receive(*consumer);
  ASSERT_THAT(GetSequences(deliveries), ElementsAre(1));
  engine.Respond(deliveries[0], Action::kNack, absl::ZeroDuration());
  EXPECT_THAT(GetSequences(engine.Receive(*consumer)), ElementsAre(1, 2));
}

TEST(RedeliveryTest, ALeavingConsumerIsolatesNothing) {
  MemoryEngine engine;
  engine.AppendRow({0, 0});
  auto consumer = engine.Attach(10);
  engine.Respond(engine.Receive(*consumer).at(0), Action::kLeave);
  consumer = engine.Attach(10);
  EXPECT_THAT(GetSequences(engine.Receive(*consumer)), ElementsAre(1, 2));
}

TEST(SubscribeTest, MayAttachRunsUnlockedAndAgainAfterAConcurrentChange) {
  MemoryEngine engine;
  std::vector<bool> ordered_values;
  const auto may_attach = [&](const DurableConfig& config, std::optional<size_t>) {
    ordered_values.push_back(config.ordered);
    if (config.ordered) return absl::PermissionDeniedError("ordered");
    engine.SetOrdered(true);
    return absl::OkStatus();
  };
  EXPECT_EQ(Subscribe(engine.engine(), {.durable = "d", .may_attach = may_attach}, [] {}).status(),
            absl::PermissionDeniedError("ordered"));
  EXPECT_THAT(ordered_values, ElementsAre(false, true));
}

TEST(MetricsTest, AScrapeCoversEveryPageOfDurables) {
  constexpr int kDurableCount = 600;
  MemoryEngine engine;
  for (int i = 1; i < kDurableCount; ++i) {
    const EngineLock lock(engine.engine().state());
    ASSERT_TRUE(engine.engine().catalog().CreateDurable({std::to_string(i), {"a"}}).ok());
  }
  std::vector<prometheus::MetricFamily> families;
  CollectMetrics(engine.engine(), families);
  // One more series is that of the callbacks.
  EXPECT_THAT(families.back().metric, SizeIs(kDurableCount + 1));
}

}  // namespace
}  // namespace subgate::durable
