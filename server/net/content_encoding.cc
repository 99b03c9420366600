#include "server/net/content_encoding.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/util/check.h"
#include "wire/text.h"

namespace subgate::http {
namespace {

// Bounds the CPU time that one body can cost.
constexpr size_t kMaxEncodingCount = 3;

bool HasZlibHeader(std::string_view data) {
  if (data.size() < 2) return false;
  const auto method = static_cast<uint8_t>(data[0]);
  const auto flags = static_cast<uint8_t>(data[1]);
  return method % 16 == Z_DEFLATED && (method * 256 + flags) % 31 == 0;
}

// Returns the argument of inflateInit2() that selects the format. `deflate` means the zlib format,
// but some servers send a raw stream under that name.
int GetWindowBits(ContentEncoding encoding, std::string_view data) {
  if (encoding == ContentEncoding::kGzip) return MAX_WBITS + 16;
  return HasZlibHeader(data) ? MAX_WBITS : -MAX_WBITS;
}

absl::StatusOr<DecodedContent> Inflate(ContentEncoding encoding, std::string_view encoded,
                                       size_t max_bytes, bool is_prefix) {
  z_stream stream = {};
  SUBGATE_CHECK(inflateInit2(&stream, GetWindowBits(encoding, encoded)) == Z_OK);
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> cleanup(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<const Bytef*>(encoded.data());
  stream.avail_in = static_cast<uInt>(encoded.size());

  DecodedContent decoded = {.truncated = is_prefix};
  std::array<char, 16 << 10> chunk;
  int result = Z_OK;
  while (result == Z_OK) {
    stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream.avail_out = chunk.size();
    result = inflate(&stream, Z_NO_FLUSH);
    decoded.data.append(chunk.data(), chunk.size() - stream.avail_out);
    if (decoded.data.size() > max_bytes) {
      decoded.data.resize(max_bytes);
      decoded.truncated = true;
      return decoded;
    }
    // A gzip body may consist of several members.
    if (result == Z_STREAM_END && stream.avail_in > 0) result = inflateReset(&stream);
  }
  if (result == Z_STREAM_END || (result == Z_BUF_ERROR && is_prefix)) return decoded;
  return absl::InvalidArgumentError(absl::StrCat(
      "the body is not valid ", encoding == ContentEncoding::kGzip ? "gzip" : "deflate",
      " data: ", stream.msg != nullptr ? stream.msg : "unexpected end of data"));
}

}  // namespace

absl::StatusOr<std::vector<ContentEncoding>> ExtractContentEncodings(Headers& headers) {
  std::vector<ContentEncoding> encodings;
  for (const std::string& name : GetHeaderTokens(headers, "Content-Encoding")) {
    if (name == "gzip" || name == "x-gzip") {
      encodings.push_back(ContentEncoding::kGzip);
    } else if (name == "deflate") {
      encodings.push_back(ContentEncoding::kDeflate);
    } else if (name != "identity") {
      return absl::InvalidArgumentError(absl::StrCat(
          "the Content-Encoding ", wire::Quote(name),
          " is not supported; supported encodings: ", wire::ToAbsl(kSupportedEncodings)));
    }
  }
  if (encodings.size() > kMaxEncodingCount) {
    return absl::InvalidArgumentError(
        absl::StrCat("Content-Encoding lists more than ", kMaxEncodingCount, " encodings"));
  }
  RemoveHeader(headers, "Content-Encoding");
  if (!encodings.empty()) RemoveHeader(headers, "Content-Length");
  return encodings;
}

absl::StatusOr<DecodedContent> DecodeContent(const std::vector<ContentEncoding>& encodings,
                                             std::string_view encoded, size_t max_bytes,
                                             bool is_prefix) {
  SUBGATE_CHECK(!encodings.empty());
  DecodedContent content = {.truncated = is_prefix};
  for (size_t index = encodings.size(); index-- > 0;) {
    const size_t limit = index == 0 ? max_bytes : GetMaxEncodedSize(max_bytes);
    absl::StatusOr<DecodedContent> inflated =
        Inflate(encodings[index], encoded, limit, content.truncated);
    if (!inflated.ok()) return inflated;
    content = *std::move(inflated);
    encoded = content.data;
  }
  return content;
}

}  // namespace subgate::http
