#include "server/util/descriptor_budget.h"

#include <gtest/gtest.h>

namespace subgate {
namespace {

TEST(DescriptorBudgetTest, GivesEachUseAShareAndLeavesAReserve) {
  for (size_t limit = kMinDescriptorLimit; limit < (size_t{1} << 31); limit += limit / 7) {
    const DescriptorBudget budget = DivideDescriptors(limit);
    size_t total = 0;
    for (const size_t share :
         {budget.store_files, budget.admin_connections, budget.http_connections,
          budget.delivery_connections, budget.fetch_connections, budget.grpc_connections}) {
      ASSERT_GE(share, 4) << limit;
      ASSERT_LT(share, limit);
      total += share;
    }
    EXPECT_LE(total + 64, limit);
  }
}

}  // namespace
}  // namespace subgate
