#include "server/net/request_parser.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "wire/text.h"

namespace subgate::http {
namespace {

using ParseError = boost::beast::http::error;

std::unexpected<Response> RejectRequest(int status, const std::string& message) {
  return std::unexpected(MakeTextResponse(status, message));
}

// Removes the scheme and authority from a `target` in absolute form, and returns the authority.
std::string_view ConsumeAuthority(std::string_view& target) {
  for (const std::string_view scheme : {"http://", "https://"}) {
    if (!absl::StartsWithIgnoreCase(wire::ToAbsl(target), wire::ToAbsl(scheme))) continue;
    target.remove_prefix(scheme.size());
    const std::string_view authority = target.substr(0, target.find_first_of("/?"));
    target.remove_prefix(authority.size());
    return authority;
  }
  return {};
}

}  // namespace

RequestParser::RequestParser(uint32_t max_header_bytes, size_t max_body_bytes)
    : max_header_bytes_(max_header_bytes), max_body_bytes_(max_body_bytes) {
  header_limit(max_header_bytes);
  body_limit(boost::none);  // The limit depends on the Content-Encoding.
}

std::expected<size_t, Response> RequestParser::Parse(std::string_view input) {
  const bool had_headers = is_header_done();
  ErrorCode error;
  size_t consumed = 0;
  while (consumed < input.size() && !error && !is_done() && is_header_done() == had_headers) {
    consumed += put(boost::asio::buffer(input.data() + consumed, input.size() - consumed), error);
  }
  // Beast does not limit chunk headers and trailers.
  const bool line_too_long =
      error == ParseError::need_more && input.size() - consumed > max_header_bytes_;
  if (error == ParseError::header_limit || line_too_long) {
    return RejectRequest(431, absl::StrCat("the request's headers exceed the limit of ",
                                           max_header_bytes_, " bytes"));
  }
  if (error == ParseError::body_limit) return RejectOversizedBody();
  if (error && error != ParseError::need_more) {
    return RejectRequest(400, "the request is not valid HTTP/1.1: " + error.message());
  }
  return consumed;
}

std::expected<void, Response> RequestParser::ValidateHeaders() {
  if (!target_authority_.empty()) {
    // RFC 9112, section 3.2.2: the target's authority replaces the Host header.
    RemoveHeader(request_.headers, "Host");
    request_.headers.emplace_back("Host", target_authority_);
  }
  for (const std::string& coding : GetHeaderTokens(request_.headers, "Transfer-Encoding")) {
    if (coding == "chunked") continue;
    return RejectRequest(501, "the Transfer-Encoding " + wire::Quote(coding) + " is not supported");
  }
  if (is_done()) return {};
  absl::StatusOr<std::vector<ContentEncoding>> encodings =
      ExtractContentEncodings(request_.headers);
  if (!encodings.ok()) {
    Response response = MakeTextResponse(415, wire::ToStd(encodings.status().message()));
    response.headers.emplace_back("Accept-Encoding", kSupportedEncodings);
    return std::unexpected(std::move(response));
  }
  encodings_ = *std::move(encodings);
  if (content_length().value_or(0) > GetMaxTransferSize()) return RejectOversizedBody();
  return {};
}

std::expected<Request, Response> RequestParser::ReleaseRequest() {
  if (!encodings_.empty() && !request_.body.empty()) {
    absl::StatusOr<DecodedContent> decoded =
        DecodeContent(encodings_, request_.body, max_body_bytes_);
    if (!decoded.ok()) return RejectRequest(400, std::string(decoded.status().message()));
    if (decoded->truncated) return RejectOversizedBody();
    request_.encoded_body = std::exchange(request_.body, std::move(decoded->data));
  }
  return std::move(request_);
}

size_t RequestParser::GetBufferedBytes() const {
  return request_.body.capacity() + request_.headers.capacity() * sizeof(Headers::value_type);
}

size_t RequestParser::GetMaxTransferSize() const {
  return encodings_.empty() ? max_body_bytes_ : GetMaxEncodedSize(max_body_bytes_);
}

std::unexpected<Response> RequestParser::RejectOversizedBody() const {
  return RejectRequest(
      413, absl::StrCat("the request's body exceeds the limit of ", max_body_bytes_, " bytes"));
}

void RequestParser::on_request_impl(boost::beast::http::verb, StringView method, StringView target,
                                    int version, ErrorCode&) {
  std::string_view path_and_query = target;
  target_authority_ = ConsumeAuthority(path_and_query);
  const size_t query_index = path_and_query.find('?');
  request_.method = method;
  request_.path = path_and_query.substr(0, query_index);
  if (request_.path.empty()) request_.path = "/";
  if (query_index != std::string_view::npos)
    request_.query = path_and_query.substr(query_index + 1);
  request_.is_http_1_0 = version == 10;
}

void RequestParser::on_field_impl(boost::beast::http::field, StringView name, StringView value,
                                  ErrorCode&) {
  const bool is_trailer = is_header_done();
  if (!is_trailer) request_.headers.emplace_back(name, value);
}

// The body grows as it arrives, so a Content-Length alone allocates nothing.
size_t RequestParser::on_body_impl(StringView bytes, ErrorCode& error) {
  if (request_.body.size() + bytes.size() > GetMaxTransferSize()) {
    error = ParseError::body_limit;
    return 0;
  }
  request_.body.append(bytes.data(), bytes.size());
  return bytes.size();
}

}  // namespace subgate::http
