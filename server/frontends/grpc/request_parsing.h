// Helpers for parsing requests, and the errors for invalid ones.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "google/protobuf/duration.pb.h"
#include "google/protobuf/message_lite.h"
#include "wire/error.h"

namespace subgate {

inline absl::Status MakeMalformedRequestError() {
  return wire::Error(wire::Reason::kMalformedRequest,
                     "the request is not valid protobuf, or a string in it is not UTF-8");
}

inline absl::Status MakeInvalidArgumentError(const std::string& message) {
  return wire::Error(wire::Reason::kInvalidArgument, message);
}

inline absl::Status MakeUnknownEnumError(const char* field_name, int value) {
  return MakeInvalidArgumentError(
      absl::StrCat(field_name, " has the unknown enum value ", value, "; see the .proto files"));
}

inline absl::Status MakeNegativeDurationError(const char* field_name) {
  return MakeInvalidArgumentError(
      absl::StrCat(field_name, " is negative; set a non-negative duration or omit it"));
}

// Returns MALFORMED_REQUEST if `encoded` is not a valid encoding of `request`'s type.
inline absl::Status ParseRequest(std::string_view encoded, google::protobuf::MessageLite& request) {
  const bool parsed = request.ParseFromArray(encoded.data(), static_cast<int>(encoded.size()));
  return parsed ? absl::OkStatus() : MakeMalformedRequestError();
}

inline absl::Duration ToDuration(const google::protobuf::Duration& duration) {
  return absl::Seconds(duration.seconds()) + absl::Nanoseconds(duration.nanos());
}

}  // namespace subgate
