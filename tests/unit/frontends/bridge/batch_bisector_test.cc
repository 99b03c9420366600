#include "server/frontends/bridge/batch_bisector.h"

#include <gtest/gtest.h>

#include <set>
#include <vector>

namespace subgate::bridges {
namespace {

struct BisectionResult {
  std::vector<size_t> accepted_indexes;
  int send_count = 0;
};

// Simulates a receiver that rejects every range that contains one of `invalid_indexes`.
BisectionResult RunBisection(size_t message_count, const std::set<size_t>& invalid_indexes) {
  BisectionResult result;
  BatchBisector bisector;
  for (bisector.Start(message_count); !bisector.done(); ++result.send_count) {
    const BatchBisector::Range range = bisector.current();
    const bool rejected =
        invalid_indexes.lower_bound(range.begin) != invalid_indexes.lower_bound(range.end);
    if (rejected && range.size() > 1) {
      bisector.Split();
      continue;
    }
    for (size_t i = range.begin; i < range.end && !rejected; ++i) {
      result.accepted_indexes.push_back(i);
    }
    bisector.Advance();
  }
  return result;
}

TEST(BatchBisectorTest, SendsEachValidMessageOnceAndInOrder) {
  constexpr size_t kMessageCount = 7;
  for (size_t mask = 0; mask < 1U << kMessageCount; ++mask) {
    std::set<size_t> invalid_indexes;
    std::vector<size_t> expected;
    for (size_t i = 0; i < kMessageCount; ++i) {
      if ((mask >> i & 1) != 0) {
        invalid_indexes.insert(i);
      } else {
        expected.push_back(i);
      }
    }
    EXPECT_EQ(RunBisection(kMessageCount, invalid_indexes).accepted_indexes, expected);
  }
}

TEST(BatchBisectorTest, IsolatesOneMessageInLogarithmicallyManySends) {
  EXPECT_EQ(RunBisection(1024, {}).send_count, 1);
  EXPECT_EQ(RunBisection(1024, {700}).send_count, 21);
}

}  // namespace
}  // namespace subgate::bridges
