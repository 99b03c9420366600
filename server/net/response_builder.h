// Assembles a Response from the header lines and body chunks that libcurl delivers, within the
// limits of its ClientRequest.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/net/client.h"
#include "server/net/content_encoding.h"

namespace subgate::http {

class ResponseBuilder {
 public:
  explicit ResponseBuilder(const ClientRequest& request);

  // These return false if the transfer must stop.
  bool AddHeaderLine(std::string_view line);
  bool AddBodyChunk(std::string_view chunk);

  // True once the headers of the final response are complete.
  bool has_headers() const { return has_headers_; }
  // True if the response can be built already, because the caller does not need its body.
  bool is_discarding_body() const { return has_headers_ && !max_body_bytes_; }
  // Returns true if only the end of the connection marks the end of the body.
  bool IsDelimitedByClose() const;

  // Call it once. `transfer_status` is ignored if this builder stopped the transfer.
  absl::StatusOr<Response> Build(const absl::Status& transfer_status);

 private:
  void OnHeadersComplete();
  absl::Status DecodeBody();

  std::optional<size_t> max_body_bytes_;  // Unset if the body is discarded.
  bool allow_truncation_;
  const size_t max_error_body_bytes_;

  Response response_;
  bool has_headers_ = false;
  size_t header_bytes_ = 0;
  size_t discarded_bytes_ = 0;
  std::vector<ContentEncoding> encodings_;
  bool has_length_ = false;  // From Content-Length or the chunked encoding.
  absl::Status error_;       // Why this builder stopped the transfer, unless it was truncated.
};

}  // namespace subgate::http
