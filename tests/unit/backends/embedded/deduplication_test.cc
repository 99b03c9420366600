// The publish pipeline's deduplication while the first copy of a message waits for its fsync.
#include <chrono>
#include <future>

#include "server/broker/publish_pipeline.h"
#include "server/util/status_macros.h"
#include "tests/unit/backends/embedded/engine_fixture.h"

namespace subgate::testing {
namespace {

using PublishFuture = std::future<absl::StatusOr<PublishResult>>;

class NoLiveReceivers final : public LiveStage {
 public:
  absl::StatusOr<bool> Deliver(const Batch&, std::span<const uint32_t>, std::span<MessageOutcome>,
                               absl::FunctionRef<absl::Status()> accept) override {
    SUBGATE_RETURN_IF_ERROR(accept());
    return false;
  }
  void PausePublisher(BackpressureToken) override {}
};

class DeduplicationTest : public EngineTest {
 protected:
  DeduplicationTest() { CreateDurable(); }
  ~DeduplicationTest() override {
    disk->BlockSyncs(false);
    Close();
  }

  // Every call publishes the same subject and id.
  PublishFuture StartPublishWithId() {
    const auto promise = std::make_shared<std::promise<absl::StatusOr<PublishResult>>>();
    PublishFuture result = promise->get_future();
    const wire::OutgoingMessage message = {.subject = "a", .id = "x"};
    NoLiveReceivers live;
    RunPublish(
        {live, *engine, deduplicator_, memory},
        ValueOrThrow(Batch::FromMessages({&message, 1}, environment.limits, memory)), {},
        [promise](absl::StatusOr<PublishResult> done) { promise->set_value(std::move(done)); });
    return result;
  }

 private:
  Deduplicator deduplicator_{absl::Hours(1), 100, environment};
};

TEST_F(DeduplicationTest, ARetryIsADuplicateOnlyOnceTheFirstCopyIsSafe) {
  disk->BlockSyncs(true);
  PublishFuture first = StartPublishWithId();
  disk->WaitForBlockedSync();
  PublishFuture retry = StartPublishWithId();
  EXPECT_EQ(retry.wait_for(std::chrono::seconds(0)), std::future_status::timeout);

  disk->BlockSyncs(false);
  const MessageOutcome outcome = ValueOrThrow(retry.get()).messages.at(0);
  EXPECT_TRUE(outcome.duplicate && outcome.stored);
  EXPECT_FALSE(ValueOrThrow(first.get()).messages.at(0).duplicate);
  EXPECT_EQ(GetInfo().backlog_count, 1);
}

TEST_F(DeduplicationTest, ARetryFailsIfTheFirstCopyIsLost) {
  disk->BlockSyncs(true);
  PublishFuture first = StartPublishWithId();
  disk->WaitForBlockedSync();
  PublishFuture retry = StartPublishWithId();
  disk->FailSyncs(true);
  disk->BlockSyncs(false);
  EXPECT_THAT(first.get().status(), FailsWith(wire::Reason::kStorageFailed, ""));
  EXPECT_THAT(retry.get().status(), FailsWith(wire::Reason::kStorageFailed, ""));

  disk->FailSyncs(false);
  Advance(absl::Seconds(1));
  EXPECT_FALSE(ValueOrThrow(StartPublishWithId().get()).messages.at(0).duplicate);
  EXPECT_EQ(GetInfo().backlog_count, 1);
}

}  // namespace
}  // namespace subgate::testing
