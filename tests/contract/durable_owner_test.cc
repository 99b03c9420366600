// The owner check of DurableRef, which makes authorization atomic with each operation.
#include "tests/contract/fixture.h"

namespace subgate::testing {
namespace {

// Returns the status of each operation that takes a DurableRef. The last one deletes `durable`.
std::vector<absl::StatusCode> RunEachOperation(Durables& durables, DurableRef durable) {
  return {durables.Get(durable).status().code(),
          durables.ListDeadLetters(durable, 0, 1).status().code(),
          durables.RequeueDeadLetters(durable, {}).status().code(),
          durables.PurgeDeadLetters(durable, {}).status().code(),
          durables.Seek(durable, absl::InfiniteFuture()).status().code(),
          durables.Delete(durable).code()};
}

TEST_P(Contract, OperationsFailOnADurableRecreatedByAnotherOwner) {
  using ::testing::Each;
  Durables& durables = broker().durables();
  ASSERT_TRUE(durables.Create({.name = "d", .patterns = {"a"}, .owner = "ann"}).ok());
  EXPECT_THAT(RunEachOperation(durables, {"d", "ann"}), Each(absl::StatusCode::kOk));

  ASSERT_TRUE(durables.Create({.name = "d", .patterns = {"a"}, .owner = "bob"}).ok());
  Publish({{.subject = "a"}});
  EXPECT_THAT(RunEachOperation(durables, {"d", "ann"}), Each(absl::StatusCode::kPermissionDenied));
  EXPECT_EQ(durables.Get("d").value().backlog_count, 1);
}

TEST_P(Contract, AnEmptyRequiredOwnerDoesNotMatchAnUnownedDurable) {
  ASSERT_TRUE(broker().durables().Create({.name = "d", .patterns = {"a"}}).ok());
  EXPECT_THAT(RunEachOperation(broker().durables(), {"d", ""}),
              ::testing::Each(absl::StatusCode::kPermissionDenied));
}

}  // namespace
}  // namespace subgate::testing
