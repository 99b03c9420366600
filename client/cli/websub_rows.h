// Formats callbacks and follows as table rows.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cli/text.h"
#include "client/cpp/src/proto_time.h"
#include "subgate/v1/websub.pb.h"

namespace subgate::cli {

template <typename Item>
std::string FormatState(const Item& item) {
  return FormatStateName(Item::State_Name(item.state()));
}

template <typename Item>
std::string FormatRemainingLease(const Item& item) {
  if (!item.has_expire_time()) return "-";
  const absl::Duration remaining = client::FromProto(item.expire_time()) - absl::Now();
  return remaining > absl::ZeroDuration() ? FormatElapsed(remaining) : "over";
}

inline std::vector<std::string> GetWebSubHeadings() {
  return {"ID", "SUBJECT", "URL", "STATE", "LEASE", "BACKLOG", "DEAD", "LAST ERROR"};
}

template <typename Item>
std::vector<std::string> ToTableRow(const Item& item, std::string backlog, std::string dead) {
  return {item.id(),
          item.subject(),
          item.url(),
          FormatState(item),
          FormatRemainingLease(item),
          std::move(backlog),
          std::move(dead),
          item.last_error()};
}

inline std::vector<std::string> ToTableRow(const v1::Callback& callback) {
  return ToTableRow(callback, absl::StrCat(callback.backlog_count()),
                    absl::StrCat(callback.dead_letter_count()));
}

inline std::vector<std::string> ToTableRow(const v1::Follow& follow) {
  return ToTableRow(follow, "-", "-");
}

}  // namespace subgate::cli
