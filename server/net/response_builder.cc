#include "server/net/response_builder.h"

#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "wire/text.h"

namespace subgate::http {
namespace {

constexpr size_t kMaxHeaderBytes = 64 << 10;
// Reading more of an unneeded body would cost more than opening a new connection.
constexpr size_t kMaxDiscardedBytes = 64 << 10;

absl::Status MakeResponseSizeError(const char* part, size_t limit) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the ", part, " exceeds the limit of ", limit, " bytes"));
}

std::string_view TrimWhitespace(std::string_view text) {
  return wire::ToStd(absl::StripAsciiWhitespace(wire::ToAbsl(text)));
}

// libcurl has validated `status_line`.
int ParseStatusCode(std::string_view status_line) {
  const std::string_view code = TrimWhitespace(status_line.substr(status_line.find(' ') + 1));
  int status = 0;
  std::from_chars(code.data(), code.data() + code.size(), status);
  return status;
}

}  // namespace

ResponseBuilder::ResponseBuilder(const ClientRequest& request)
    : max_body_bytes_(request.max_response_bytes),
      allow_truncation_(request.truncate_oversized_response),
      max_error_body_bytes_(request.max_error_body_bytes),
      response_{.status = 0} {}

bool ResponseBuilder::AddHeaderLine(std::string_view line) {
  header_bytes_ += line.size();
  if (header_bytes_ > kMaxHeaderBytes) {
    error_ = MakeResponseSizeError("response's header section", kMaxHeaderBytes);
    return false;
  }
  const bool is_trailer = has_headers_;
  if (is_trailer) return true;

  Headers& headers = response_.headers;
  if (response_.status == 0) {
    response_.status = ParseStatusCode(line);
    headers.reserve(8);
  } else if (line == "\r\n" || line == "\n") {
    OnHeadersComplete();
  } else if (line.starts_with(' ') || line.starts_with('\t')) {
    // An obsolete folded line continues the previous header.
    if (!headers.empty()) headers.back().second.append(" ").append(TrimWhitespace(line));
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    headers.emplace_back(line.substr(0, colon), TrimWhitespace(line.substr(colon + 1)));
  }
  return error_.ok();
}

void ResponseBuilder::OnHeadersComplete() {
  const bool is_informational = response_.status < 200;
  if (is_informational) {
    response_ = {.status = 0};
    return;
  }
  has_headers_ = true;
  if (!response_.ok() && max_error_body_bytes_ > 0) {
    max_body_bytes_ = max_error_body_bytes_;
    allow_truncation_ = true;
  }
  if (!max_body_bytes_) return;
  if (response_.status == 204 || response_.status == 304) {
    has_length_ = true;
    return;
  }

  has_length_ = FindHeader(response_.headers, "Content-Length").has_value();
  for (const std::string& coding : GetHeaderTokens(response_.headers, "Transfer-Encoding")) {
    if (coding == "chunked") {
      has_length_ = true;
    } else if (coding != "identity") {
      error_ =
          absl::AbortedError("the Transfer-Encoding " + wire::Quote(coding) + " is not supported");
    }
  }
  absl::StatusOr<std::vector<ContentEncoding>> encodings =
      ExtractContentEncodings(response_.headers);
  if (encodings.ok()) {
    encodings_ = *std::move(encodings);
  } else if (response_.ok()) {
    error_ = absl::AbortedError(encodings.status().message());
  } else {
    max_body_bytes_.reset();  // The status of an error or a redirect is useful without its body.
  }
}

bool ResponseBuilder::AddBodyChunk(std::string_view chunk) {
  if (!max_body_bytes_) {
    discarded_bytes_ += chunk.size();
    return discarded_bytes_ <= kMaxDiscardedBytes;
  }
  const size_t limit = encodings_.empty() ? *max_body_bytes_ : GetMaxEncodedSize(*max_body_bytes_);
  const size_t capacity = limit - response_.body.size();
  response_.body.append(chunk.substr(0, capacity));
  response_.body_truncated = chunk.size() > capacity;
  return !response_.body_truncated;
}

bool ResponseBuilder::IsDelimitedByClose() const { return has_headers_ && !has_length_; }

absl::StatusOr<Response> ResponseBuilder::Build(const absl::Status& transfer_status) {
  if (!error_.ok()) return error_;
  if (is_discarding_body()) return std::move(response_);
  if (!transfer_status.ok() && !response_.body_truncated) {
    const bool is_quoted_error = has_headers_ && !response_.ok() && max_error_body_bytes_ > 0;
    if (!is_quoted_error) return transfer_status;
    response_.body_truncated = true;
  }
  if (!has_headers_) {
    return absl::AbortedError("the connection closed before the response was complete");
  }
  if (const absl::Status status = DecodeBody(); !status.ok()) {
    if (response_.ok()) return absl::AbortedError(status.message());
    response_.body.clear();
  }
  if (response_.body_truncated && !allow_truncation_) {
    return MakeResponseSizeError("response", *max_body_bytes_);
  }
  return std::move(response_);
}

absl::Status ResponseBuilder::DecodeBody() {
  if (encodings_.empty() || response_.body.empty()) return absl::OkStatus();
  absl::StatusOr<DecodedContent> decoded =
      DecodeContent(encodings_, response_.body, *max_body_bytes_, response_.body_truncated);
  if (!decoded.ok()) return decoded.status();
  response_.body = std::move(decoded->data);
  response_.body_truncated = decoded->truncated;
  return absl::OkStatus();
}

}  // namespace subgate::http
