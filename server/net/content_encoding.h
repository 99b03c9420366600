// Decodes the Content-Encoding of request and response bodies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/net/message.h"

namespace subgate::http {

// The value of Accept-Encoding that lists what DecodeContent() supports.
constexpr std::string_view kSupportedEncodings = "gzip, deflate";

enum class ContentEncoding : uint8_t { kGzip, kDeflate };

// Removes the Content-Encoding headers and returns their encodings, in the order in which the
// sender applied them. If there are any, Content-Length is removed too. The error names an
// unsupported one.
absl::StatusOr<std::vector<ContentEncoding>> ExtractContentEncodings(Headers& headers);

// Returns the limit on an encoded body whose decoded size is limited to `max_decoded_bytes`. It is
// larger, because compression expands data that is not compressible.
constexpr size_t GetMaxEncodedSize(size_t max_decoded_bytes) {
  return max_decoded_bytes + max_decoded_bytes / 64 + 1024;
}

struct DecodedContent {
  std::string data;
  bool truncated = false;  // `data` is only the start of the content.
};

// Decodes at most `max_bytes`. Returns INVALID_ARGUMENT if `encoded` is corrupt, or if it ends
// early and `is_prefix` is false.
absl::StatusOr<DecodedContent> DecodeContent(const std::vector<ContentEncoding>& encodings,
                                             std::string_view encoded, size_t max_bytes,
                                             bool is_prefix = false);

}  // namespace subgate::http
