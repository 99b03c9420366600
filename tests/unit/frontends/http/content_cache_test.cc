#include "server/frontends/http/content_cache.h"

#include <gtest/gtest.h>

#include <memory>
#include <string>

namespace subgate::websub {
namespace {

TEST(ContentCacheTest, SharesContentAndEvictsLeastRecentlyUsed) {
  ContentCache cache("gateway");
  const std::string data(1 << 20, 'x');
  const auto add_message = [&](const std::string& subject) {
    std::string record;
    wire::AppendRecord({.subject = subject, .data = data}, record);
    std::shared_ptr<const Content> content;
    wire::ForEachRecord(record, [&](const auto& message) { content = cache.GetOrCreate(message); });
    return content;
  };
  EXPECT_EQ(add_message("first"), add_message("first"));
  for (int i = 0; i < 40; ++i) add_message(std::to_string(i));
  EXPECT_EQ(cache.FindLatest("first"), nullptr);
  EXPECT_EQ(cache.FindLatest("39")->body, data);
}

}  // namespace
}  // namespace subgate::websub
