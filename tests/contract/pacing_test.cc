// Backpressure and eviction of slow live subscribers.
#include "tests/contract/fixture.h"

namespace subgate::testing {
namespace {

// Returns slightly more than one subscriber buffer of messages.
Messages MakeOverflowingBatch(const char* subject) {
  static const std::string kPayload(1024, 'x');
  return Messages(70, {.subject = subject, .data = kPayload});
}

TEST_P(PacingContract, FullSubscriberPacesPublishersWithoutLoss) {
  Subscriber slow = Subscribe({.patterns = {"a"}});
  PublisherState publisher;
  const PendingPublish paced = StartPublish(MakeOverflowingBatch("a"), {.publisher = &publisher});
  EXPECT_EQ(paced.flow, Flow::kPause);
  EXPECT_TRUE(StartPublish(MakeOverflowingBatch("elsewhere")).is_done());
  clock_.Advance(absl::Seconds(4));
  EXPECT_FALSE(paced.is_done());
  EXPECT_EQ(slow.DequeuePayloads().size(), 70U);
  EXPECT_TRUE(paced.is_done());
  clock_.Advance(absl::Minutes(1));
  EXPECT_TRUE((*slow).ended().ok());
  EXPECT_EQ(memory_.used(), 0U);
}

TEST_P(PacingContract, StalledSubscriberIsEvicted) {
  Subscriber stalled = Subscribe({.patterns = {"a"}});
  const PendingPublish paced = StartPublish(MakeOverflowingBatch("a"));
  clock_.Advance(absl::Milliseconds(5100));
  EXPECT_TRUE(paced.is_done());
  EXPECT_EQ(wire::ReasonOf((*stalled).Dequeue(1).end), "SLOW_SUBSCRIBER");
  EXPECT_EQ(memory_.used(), 0U);
}

TEST_P(PacingContract, SlowSubscriberIsEvictedOnlyIfItStarvesAnother) {
  Subscriber slow = Subscribe({.patterns = {"a"}});
  PublisherState publisher;
  PendingPublish last = StartPublish(MakeOverflowingBatch("a"), {.publisher = &publisher});
  const auto read_slowly = [&](int seconds, Subscriber* fast) {
    for (int second = 0; second < seconds; ++second) {
      (*slow).Dequeue(size_t{32} << 10);
      while (last.is_done() && (*slow).ended().ok()) {
        last = StartPublish({MakeOverflowingBatch("a").front()}, {.publisher = &publisher});
        if (fast != nullptr) fast->DequeuePayloads();
      }
      clock_.Advance(absl::Seconds(1));
    }
  };
  read_slowly(30, nullptr);
  Subscriber fast = Subscribe({.patterns = {"a"}});
  read_slowly(9, &fast);
  EXPECT_TRUE((*slow).ended().ok());
  read_slowly(6, &fast);
  EXPECT_EQ(wire::ReasonOf((*slow).ended()), "SLOW_SUBSCRIBER");
  EXPECT_TRUE((*fast).ended().ok());
}

TEST_P(PacingContract, SlowSubscriberIsEvictedIfItDelaysStoredPublishes) {
  ASSERT_TRUE(broker().durables().Create({.name = "d", .patterns = {"stored"}}).ok());
  for (const bool on_stream : {true, false}) {
    Subscriber slow = Subscribe({.patterns = {">"}});
    PublisherState publisher;
    const auto read_slowly = [&](int seconds) {
      for (int second = 0; second < seconds && (*slow).ended().ok(); ++second) {
        (*slow).Dequeue(size_t{32} << 10);
        StartPublish(MakeOverflowingBatch("stored"),
                     {.publisher = on_stream ? &publisher : nullptr});
        clock_.Advance(absl::Seconds(1));
      }
    };
    read_slowly(9);
    EXPECT_TRUE((*slow).ended().ok());
    read_slowly(2);
    EXPECT_EQ(wire::ReasonOf((*slow).ended()), "SLOW_SUBSCRIBER");
  }
}

TEST_P(Contract, DropOldestPausesNoPublisherAndCountsDrops) {
  Subscriber tap = Subscribe({.patterns = {"a"}, .drop_oldest = true});
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(StartPublish(MakeOverflowingBatch("a")).result().ok());
  Publish({{.subject = "a", .data = "newest"}});
  const Strings kept = tap.DequeuePayloads();
  EXPECT_EQ(kept.back(), "newest");
  EXPECT_LE(kept.size(), 64U);
  EXPECT_EQ(kept.size() + tap.dropped_count(), 351U);
}

TEST_P(PacingContract, MemoryBudgetEvictsOldestBacklog) {
  Reopen(kBudgetBytes);
  Subscriber oldest = Subscribe({.patterns = {"a"}});
  Subscriber younger = Subscribe({.patterns = {"b"}});
  for (int i = 0; i < 40; ++i) Publish(MakeOverflowingBatch("a"));
  clock_.Advance(absl::Seconds(2));
  PendingPublish last = StartPublish(MakeOverflowingBatch("b"));
  while (last.is_done()) last = StartPublish(MakeOverflowingBatch("b"));
  clock_.Advance(absl::Milliseconds(100));
  EXPECT_TRUE(last.is_done());
  EXPECT_EQ(wire::ReasonOf((*oldest).ended()), "MEMORY_BUDGET");
  EXPECT_TRUE((*younger).ended().ok());
}

TEST_P(PacingContract, UnaryPublishesAreRejectedWhenTooManyArePaused) {
  Subscriber full = Subscribe({.patterns = {"a"}});
  PendingPublish last = StartPublish(MakeOverflowingBatch("a"));
  for (int i = 0; i < 10'000 && !last.is_done(); ++i) last = StartPublish({{.subject = "a"}});
  ASSERT_TRUE(last.is_done());
  EXPECT_EQ(wire::ReasonOf(last.result().status()), "SUBSCRIBER_FULL");
}

TEST_P(PacingContract, OnlySmallBatchesAreAcceptedFarOverBudget) {
  Subscriber reader = Subscribe({.patterns = {"a"}});
  PublisherState publisher;
  {
    const Bytes elsewhere =
        Bytes::Allocate(2 * memory_.limit() + 8 * Limits().max_batch_bytes, memory_);
    const PendingPublish large = StartPublish(MakeOverflowingBatch("a"), {.publisher = &publisher});
    ASSERT_TRUE(large.is_done());
    EXPECT_EQ(wire::ReasonOf(large.result().status()), "MEMORY_BUDGET");
    EXPECT_EQ(StartPublish({{.subject = "a", .data = "1"}}, {.publisher = &publisher}).flow,
              Flow::kPause);
  }
  EXPECT_EQ(reader.DequeuePayloads(), Strings{"1"});
}

TEST_P(UnpacedContract, FullSubscriberKeepsBurstUntilStallTimeout) {
  Subscriber slow = Subscribe({.patterns = {"a"}});
  Subscriber stalled = Subscribe({.patterns = {"a"}});
  Publish(MakeOverflowingBatch("a"));
  Publish(MakeOverflowingBatch("a"));
  clock_.Advance(absl::Seconds(4));
  EXPECT_EQ(slow.DequeuePayloads().size(), 140U);
  clock_.Advance(absl::Milliseconds(1100));
  EXPECT_TRUE((*slow).ended().ok());
  EXPECT_EQ(wire::ReasonOf((*stalled).Dequeue(1).end), "SLOW_SUBSCRIBER");
}

TEST_P(UnpacedContract, OverloadedSubscriberIsEvictedImmediately) {
  Subscriber stalled = Subscribe({.patterns = {"a"}});
  const std::string payload(size_t{512} << 10, 'x');
  for (int i = 0; i < 63; ++i) Publish({{.subject = "a", .data = payload}});
  EXPECT_TRUE((*stalled).ended().ok());
  Publish(Messages(2, {.subject = "a", .data = payload}));
  EXPECT_EQ(wire::ReasonOf((*stalled).ended()), "SLOW_SUBSCRIBER");
}

}  // namespace
}  // namespace subgate::testing
