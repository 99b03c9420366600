#include "server/frontends/http/follow_record.h"

#include <gmock/gmock.h>

#include <string>

namespace subgate::websub {
namespace {

// Decodes a subscribed follow in the format of release 0.1.0.
FollowRecord DecodeRelease010Record(const std::string& url, const std::string& hub) {
  return FollowRecord::Decode(
      "url=" + url + "&subject=news&given_hub=&given_topic=&header=Key%3A%20k&poll=0" +
      "&poll_interval=5m&declared=1&callback=http%3A%2F%2Fg.test%2Fcallbacks%2Ft&secret=s" +
      "&hub=" + hub + "&topic=" + url + "&verifying=0&denial=" +
      "&renewal=2027-01-15T08%3A00%3A00%2B00%3A00&expiry=2027-01-15T09%3A00%3A00%2B00%3A00" +
      "&etag=&last_modified=&fingerprint=");
}

TEST(FollowRecordTest, DecodesRelease010Format) {
  const FollowRecord expected = {.spec = {.url = "http://a.test/",
                                          .subject = "news",
                                          .headers = {"Key: k"},
                                          .poll_interval = absl::Minutes(5)},
                                 .declared = true,
                                 .callback = "http://g.test/callbacks/t",
                                 .secret = "s",
                                 .hub = "http://h.test/",
                                 .topic = "http://a.test/",
                                 .renewal = absl::FromUnixSeconds(1'800'000'000),
                                 .expiry = absl::FromUnixSeconds(1'800'003'600)};
  EXPECT_EQ(DecodeRelease010Record("http://a.test/", "http://h.test/"), expected);
  EXPECT_EQ(FollowRecord::Decode(expected.Encode()), expected);
}

TEST(FollowRecordTest, RemovesCredentialsThatRelease010CopiedIntoLinks) {
  const FollowRecord record =
      DecodeRelease010Record("http://me:pw@a.test/", "http://me:pw@a.test/hub");
  EXPECT_EQ(record.spec.url, "http://me:pw@a.test/");
  EXPECT_EQ(record.topic, "http://a.test/");
  EXPECT_EQ(record.hub, "http://a.test/hub");
  EXPECT_EQ(record.callback, "http://g.test/callbacks/t");
  EXPECT_EQ(record.renewal, absl::InfinitePast());
}

}  // namespace
}  // namespace subgate::websub
