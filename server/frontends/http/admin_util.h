// What the AdminService calls for callbacks and for follows have in common.
#pragma once

#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <functional>
#include <future>
#include <iterator>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/frontends/http/health_replicator.h"
#include "server/frontends/http/record_store.h"
#include "server/net/url.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::websub {

// Returns `text` without its credentials and query, or an empty string if it is not a URL.
inline std::string RedactUrl(const std::string& text) {
  const auto url = http::Url::Parse(text);
  return url.ok() ? url->FormatRedacted() : "";
}

// Leaves `expire_time` unset if `expiry` is infinite.
template <typename Proto>
void SetExpireTime(absl::Time expiry, Proto& proto) {
  if (expiry == absl::InfinitePast() || expiry == absl::InfiniteFuture()) return;
  *proto.mutable_expire_time() =
      google::protobuf::util::TimeUtil::MillisecondsToTimestamp(absl::ToUnixMillis(expiry));
}

template <typename Proto>
void SetHealth(const Health& health, Proto& proto) {
  proto.set_state(static_cast<typename Proto::State>(health.state));
  proto.set_last_error(health.last_error);
}

// Calls `visit(id, value)` for the page of `map` that `request` selects. Returns the token of the
// next page, which is empty after the last page.
template <typename Map, typename Request, typename Visitor>
std::string VisitPage(const Map& map, const Request& request, Visitor visit) {
  const int page_size = request.page_size() <= 0 ? 100 : std::min(request.page_size(), 1000);
  auto entry = map.upper_bound(request.page_token());
  for (int count = 0; count < page_size && entry != map.end(); ++count) {
    visit(entry->first, entry->second);
    ++entry;
  }
  return entry == map.end() ? "" : std::prev(entry)->first;
}

inline absl::Status MakeNotFoundError(const char* kind, const std::string& id) {
  return wire::Error(wire::Reason::kWebSubNotFound,
                     absl::StrCat("there is no ", kind, " ", wire::Quote(id),
                                  "; `subgate websub list` shows the ids"));
}

// Returns INVALID_ARGUMENT if `text` is not a URL, or if the address guard rejects its host.
inline absl::Status CheckTargetUrl(const Context& context, const std::string& text) {
  const auto url = http::Url::Parse(text);
  if (!url.ok()) return url.status();
  const absl::Status status = context.address_guard.CheckHost(url->host);
  if (status.ok()) return absl::OkStatus();
  return wire::Error(wire::Reason::kInvalidArgument, std::string(status.message()));
}

// Refreshes the record `id`, runs `operation` on the event loop, and blocks until `operation` has
// called its argument. Returns the status of that call.
inline absl::Status RunOnCurrentRecord(
    const Context& context, RecordStore& record_store, const std::string& id,
    const std::function<void(const StatusCallback&)>& operation) {
  const auto result = std::make_shared<std::promise<absl::Status>>();
  context.loop.RunAndWait([&] {
    record_store.Refresh(id, [&operation, result](bool /*changed*/) {
      operation([result](absl::Status status) { result->set_value(std::move(status)); });
    });
  });
  return result->get_future().get();
}

}  // namespace subgate::websub
