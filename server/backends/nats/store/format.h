// How all that gateways keep in NATS, or send to each other, is encoded: see store/coding.h.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "server/backends/embedded/coding.h"
#include "wire/error.h"

namespace subgate::nats::js {

// It starts each record and packet, and is in the streams' metadata.
constexpr uint32_t kFormatVersion = 1;

std::string Pack(const auto&... values) {
  std::string packed;
  embedded::Encoder{packed}(values...);
  return packed;
}

// False unless `packed` is just those values. Views point into it.
bool Unpack(std::string_view packed, auto&... values) {
  embedded::Decoder decoder(packed);
  decoder(values...);
  return decoder.succeeded();
}

std::string PackVersioned(const auto&... values) { return Pack(kFormatVersion, values...); }

bool UnpackVersioned(std::string_view packed, auto&... values) {
  uint32_t version = 0;
  return Unpack(packed, version, values...) && version == kFormatVersion;
}

inline absl::Status Unavailable(const std::string& message) {
  return wire::Error(wire::Reason::kNatsUnavailable, message);
}

}  // namespace subgate::nats::js
