// Converts protobuf messages to JSON for the status page.
#pragma once

#include <google/protobuf/util/json_util.h>

#include <string>

#include "absl/status/statusor.h"

namespace subgate {

// Uses protobuf's JSON mapping, which omits fields that have their default value.
inline absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message) {
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(message, &json);
  if (!status.ok()) return absl::InternalError(status.ToString());
  return json;
}

}  // namespace subgate
