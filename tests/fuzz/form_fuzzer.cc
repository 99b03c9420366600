// Forms, URLs, and the WebSub records that are stored as forms.
#include "server/frontends/http/follow_record.h"
#include "server/frontends/http/records.h"
#include "server/net/url.h"
#include "tests/fuzz/entry.h"

namespace subgate {
namespace {

template <typename Record>
void CheckRecord(std::string_view input) {
  const std::string written = Record::Decode(input).Encode();
  ASSERT_EQ(Record::Decode(written).Encode(), written);
}

// Its parts go into a request as they are, so they must not end a line or name another host.
void CheckUrl(std::string_view text) {
  const absl::StatusOr<http::Url> url = http::Url::Parse(text);
  if (!url.ok()) return;
  ASSERT_TRUE(url->target.starts_with('/'));
  for (const char c : url->authority + url->target) ASSERT_TRUE(c > ' ' && c < 0x7f);
  const absl::StatusOr<http::Url> origin = http::Url::Parse(url->FormatOrigin());
  ASSERT_TRUE(origin.ok()) << origin.status();
  ASSERT_EQ(origin->host, url->host);
  ASSERT_EQ(origin->port, url->port);
}

}  // namespace

void Fuzz(std::string_view input) {
  const http::Form form = http::Form::Parse(input);
  ASSERT_EQ(http::Form::Parse(form.Encode()).fields, form.fields);
  ASSERT_EQ(http::PercentDecode(http::PercentEncode(input)), input);
  CheckRecord<websub::CallbackRecord>(input);
  CheckRecord<websub::FollowRecord>(input);
  CheckUrl(input);
  CheckUrl(form["hub.callback"]);
}

}  // namespace subgate
