#include "server/frontends/grpc/response_buffer.h"

#include <gtest/gtest.h>

#include <cstring>

#include "wire/fields.h"

namespace subgate {
namespace {

constexpr size_t kItemBytes = 10'000;

void AppendItems(ResponseBuffer& buffer, int count) {
  for (int i = 0; i < count; ++i) std::memset(buffer.AppendItem(kItemBytes), i, kItemBytes);
}

TEST(ResponseBuffer, SplitsItemsIntoBoundedResponsesInOrder) {
  MemoryBudget budget(1 << 20);
  ResponseBuffer buffer(budget);
  AppendItems(buffer, 100);
  char item_index = 0;
  while (!buffer.empty()) {
    const std::string response = buffer.PopResponse();
    EXPECT_LE(response.size(), ResponseBuffer::kMaxResponseBytes);
    wire::FieldReader reader(response);
    for (wire::Field field; reader.Next(field); ++item_index) {
      EXPECT_EQ(field.tag, wire::BytesTag(1));
      EXPECT_EQ(field.bytes, std::string(kItemBytes, item_index));
    }
  }
  EXPECT_EQ(item_index, 100);
  EXPECT_EQ(budget.used(), 0U);
}

TEST(ResponseBuffer, ChargesItsBacklogUntilItIsDestroyed) {
  MemoryBudget budget(1 << 20);
  {
    ResponseBuffer buffer(budget);
    AppendItems(buffer, 100);
    EXPECT_GE(budget.used(), buffer.size_bytes() - ResponseBuffer::kMaxResponseBytes);
  }
  EXPECT_EQ(budget.used(), 0U);
}

}  // namespace
}  // namespace subgate
