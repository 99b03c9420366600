// URLs, percent-encoding and forms.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace subgate::http {

// An absolute http or https URL.
struct Url {
  // The error does not repeat `text`, which may contain a credential.
  static absl::StatusOr<Url> Parse(std::string_view text);

  // Returns the scheme, host and port. A log may show only these, since a path can be a secret too.
  std::string FormatOrigin() const { return (https ? "https://" : "http://") + authority; }
  // Returns the URL without its credentials and query.
  std::string FormatRedacted() const;

  bool https = false;
  // In lower-case ASCII, so an international name is in Punycode. An IPv6 address has no brackets.
  std::string host;
  uint16_t port = 0;
  std::string authority;    // The value of a Host header.
  std::string target;       // The path and query, percent-encoded.
  std::string credentials;  // USER:PASSWORD, decoded, or empty.
};

// Resolves `reference` against `base`. An absolute reference is returned unchanged.
std::optional<std::string> ResolveUrl(std::string_view base, std::string_view reference);

// Encodes every byte except ASCII letters, digits and those in `unescaped`.
std::string PercentEncode(std::string_view text, std::string_view unescaped = "-._~");
// A `%` that does not start an escape sequence is left unchanged.
std::string PercentDecode(std::string_view text);
// Decodes only letters, digits and `-._~`, which does not change the meaning of `url`.
std::string DecodeUnreserved(std::string_view url);

// The fields of an application/x-www-form-urlencoded body, or of a query.
struct Form {
  static Form Parse(std::string_view encoded);
  std::string Encode() const;
  // Returns the last value of `name`, or an empty string. The last one counts because a hub appends
  // its fields to those of the callback URL.
  const std::string& operator[](std::string_view name) const;

  std::vector<std::pair<std::string, std::string>> fields;
};

}  // namespace subgate::http
