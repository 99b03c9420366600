// The discovery of hubs, which fetches nothing. An input is a Link header, a content type and a
// body, split by line feeds.
#include "absl/strings/str_split.h"
#include "server/frontends/http/discovery.h"
#include "server/net/url.h"
#include "tests/fuzz/entry.h"
#include "wire/text.h"

namespace subgate {

void Fuzz(std::string_view input) {
  std::vector<std::string> parts = absl::StrSplit(wire::ToAbsl(input), absl::MaxSplits('\n', 2));
  parts.resize(3);
  const http::Response response = {.headers = {{"Link", parts[0]}, {"Content-Type", parts[1]}},
                                   .body = parts[2]};
  const websub::Links links = websub::DiscoverLinks(response, "http://feeds.example/a/b?c");
  ASSERT_FALSE(links.self.empty());
  ASSERT_LE(links.hubs.size(), 4U);
  for (const std::string& hub : links.hubs) ASSERT_TRUE(http::Url::Parse(hub).ok()) << hub;
  ASSERT_GE(websub::RankHubs(links.hubs).size(), links.hubs.size());
}

}  // namespace subgate
