// Incremental parsing of one HTTP/1.1 request. It does no I/O.
#pragma once

#include <boost/beast/http/basic_parser.hpp>
#include <cstddef>
#include <cstdint>
#include <expected>
#include <string>
#include <string_view>
#include <vector>

#include "server/net/content_encoding.h"
#include "server/net/message.h"

namespace subgate::http {

// Call Parse() until is_header_done(), then ValidateHeaders(), then Parse() until is_done(), and
// then ReleaseRequest(). Each error is the response to send before closing the connection.
class RequestParser final : public boost::beast::http::basic_parser<true> {
 public:
  // `max_body_bytes` applies to the decoded body.
  RequestParser(uint32_t max_header_bytes, size_t max_body_bytes);

  // Returns how many bytes it consumed. The caller passes the rest again, with more appended. A
  // call that completes the headers stops there.
  std::expected<size_t, Response> Parse(std::string_view input);
  // Checks the declared size and encodings of the body.
  std::expected<void, Response> ValidateHeaders();
  // Decodes the body.
  std::expected<Request, Response> ReleaseRequest();

  // The part of the request that has been parsed.
  Request& request() { return request_; }
  // Returns the memory that this part occupies.
  size_t GetBufferedBytes() const;

 private:
  using ErrorCode = boost::beast::error_code;
  using StringView = boost::beast::string_view;

  size_t GetMaxTransferSize() const;
  std::unexpected<Response> RejectOversizedBody() const;

  void on_request_impl(boost::beast::http::verb, StringView method, StringView target, int version,
                       ErrorCode&) override;
  void on_field_impl(boost::beast::http::field, StringView name, StringView value,
                     ErrorCode&) override;
  size_t on_body_impl(StringView bytes, ErrorCode& error) override;
  size_t on_chunk_body_impl(uint64_t, StringView bytes, ErrorCode& error) override {
    return on_body_impl(bytes, error);
  }
  // Later versions of Beast require this method, and earlier ones do not declare it.
  // NOLINTNEXTLINE(modernize-use-override)
  void on_trailer_field_impl(boost::beast::http::field, StringView, StringView, ErrorCode&) {}
  void on_response_impl(int, StringView, int, ErrorCode&) override {}
  void on_header_impl(ErrorCode&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, ErrorCode&) override {}
  void on_chunk_header_impl(uint64_t, StringView, ErrorCode&) override {}
  void on_finish_impl(ErrorCode&) override {}

  const uint32_t max_header_bytes_;
  const size_t max_body_bytes_;
  Request request_;
  std::string target_authority_;  // Of a request target in absolute form.
  std::vector<ContentEncoding> encodings_;
};

}  // namespace subgate::http
