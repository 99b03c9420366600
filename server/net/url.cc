#include "server/net/url.h"

#include <idn2.h>

#include <algorithm>
#include <boost/url/parse.hpp>
#include <boost/url/url.hpp>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::http {
namespace {

namespace urls = boost::urls;

constexpr size_t kMaxUrlSize = 4096;

bool IsUnescaped(char c, std::string_view unescaped) {
  return absl::ascii_isalnum(c) || unescaped.contains(c);
}

template <typename Predicate>
std::string PercentDecodeIf(std::string_view text, Predicate should_decode) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const char* digits = text.data() + i + 1;
    if (text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2 && should_decode(byte)) {
      decoded += static_cast<char>(byte);
      i += 2;
    } else {
      decoded += text[i];
    }
  }
  return decoded;
}

// Percent-encodes the characters that browsers and feeds use in URLs but RFC 3986 does not allow.
// In the authority, these are only the non-ASCII characters of an international host name.
std::string EncodeInvalidCharacters(std::string_view url) {
  const size_t slashes = url.find("//");
  const size_t path_index = slashes == std::string_view::npos
                                ? 0
                                : std::min(url.find_first_of("/?#", slashes + 2), url.size());
  std::string encoded;
  for (const char c : url.substr(0, path_index)) {
    encoded += absl::ascii_isascii(c) ? std::string(1, c) : PercentEncode({&c, 1});
  }
  return encoded + PercentEncode(url.substr(path_index), "-._~!$&'()*+,;=:@/?#%");
}

// Returns the form of a host name that DNS, TLS and the address guard all see, or nullopt if the
// name is invalid. An international name is converted as in UTS #46.
std::optional<std::string> ConvertHostToAscii(std::string host) {
  if (host.contains('\0')) return std::nullopt;
  if (!std::ranges::all_of(host, absl::ascii_isascii)) {
    char* ascii = nullptr;
    if (idn2_to_ascii_8z(host.c_str(), &ascii, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) != IDN2_OK) {
      return std::nullopt;
    }
    host = ascii;
    idn2_free(ascii);
  }
  const auto is_host_character = [](char c) { return IsUnescaped(c, "-._~"); };
  if (host.empty() || !std::ranges::all_of(host, is_host_character)) return std::nullopt;
  return absl::AsciiStrToLower(host);
}

absl::Status MakeUrlError(const std::string& message) {
  return wire::Error(wire::Reason::kInvalidArgument, message);
}

}  // namespace

absl::StatusOr<Url> Url::Parse(std::string_view text) {
  if (text.size() > kMaxUrlSize) {
    return MakeUrlError(absl::StrCat("the URL exceeds the limit of ", kMaxUrlSize, " bytes"));
  }
  const std::string encoded = EncodeInvalidCharacters(text);
  const auto parsed = urls::parse_uri(encoded);
  if (!parsed || !wire::IsVisible(text) || parsed->encoded_host().empty() ||
      (parsed->scheme_id() != urls::scheme::http && parsed->scheme_id() != urls::scheme::https)) {
    return MakeUrlError("the URL is not of the form http://HOST/PATH or https://HOST/PATH");
  }
  // If the URL has credentials, Boost 1.81 parses what follows the port's digits as the path.
  if (!parsed->encoded_path().empty() && !parsed->encoded_path().starts_with('/')) {
    return MakeUrlError("the URL's port is not a number");
  }
  const bool is_ipv6 = parsed->host_type() == urls::host_type::ipv6;
  const std::optional<std::string> host =
      is_ipv6 ? absl::AsciiStrToLower(parsed->host_address()) : ConvertHostToAscii(parsed->host());
  if (!host) return MakeUrlError("the URL's host is not a valid host name");

  Url url;
  url.https = parsed->scheme_id() == urls::scheme::https;
  url.host = *host;
  url.port = url.https ? 443 : 80;
  url.authority = is_ipv6 ? "[" + url.host + "]" : url.host;
  if (!parsed->port().empty()) {
    url.port = parsed->port_number();
    if (url.port == 0) return MakeUrlError("the URL's port is not between 1 and 65535");
    absl::StrAppend(&url.authority, ":", url.port);
  }
  url.target = parsed->encoded_path().empty() ? "/" : std::string(parsed->encoded_path());
  if (parsed->has_query()) url.target += "?" + std::string(parsed->encoded_query());
  if (parsed->has_userinfo()) url.credentials = parsed->user() + ":" + parsed->password();
  return url;
}

std::string Url::FormatRedacted() const {
  const size_t query_index = target.find('?');
  return FormatOrigin() + target.substr(0, query_index) +
         (query_index == std::string::npos ? "" : "?...");
}

std::optional<std::string> ResolveUrl(std::string_view base, std::string_view reference) {
  const std::string base_text = EncodeInvalidCharacters(base);
  const std::string reference_text = EncodeInvalidCharacters(reference);
  const auto base_url = urls::parse_uri(base_text);
  const auto reference_url = urls::parse_uri_reference(reference_text);
  if (reference_url && reference_url->has_scheme()) return std::string(reference);
  urls::url resolved;
  if (!base_url || !reference_url || !urls::resolve(*base_url, *reference_url, resolved))
    return std::nullopt;
  return std::string(resolved.buffer());
}

std::string PercentEncode(std::string_view text, std::string_view unescaped) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string encoded;
  encoded.reserve(text.size());
  for (const char c : text) {
    if (IsUnescaped(c, unescaped)) {
      encoded += c;
    } else {
      encoded += {'%', kDigits[static_cast<uint8_t>(c) >> 4], kDigits[c & 15]};
    }
  }
  return encoded;
}

std::string PercentDecode(std::string_view text) {
  return PercentDecodeIf(text, [](char) { return true; });
}

std::string DecodeUnreserved(std::string_view url) {
  return PercentDecodeIf(url, [](char c) { return IsUnescaped(c, "-._~"); });
}

Form Form::Parse(std::string_view encoded) {
  const auto decode = [](absl::string_view text) {
    return PercentDecode(absl::StrReplaceAll(text, {{"+", " "}}));
  };
  Form form;
  for (const auto field : absl::StrSplit(wire::ToAbsl(encoded), '&', absl::SkipEmpty())) {
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(field, absl::MaxSplits('=', 1));
    form.fields.emplace_back(decode(parts.first), decode(parts.second));
  }
  return form;
}

std::string Form::Encode() const {
  std::string encoded;
  for (const auto& [name, value] : fields) {
    absl::StrAppend(&encoded, encoded.empty() ? "" : "&", PercentEncode(name), "=",
                    PercentEncode(value));
  }
  return encoded;
}

const std::string& Form::operator[](std::string_view name) const {
  static const std::string kAbsent;
  const auto found = std::find_if(fields.rbegin(), fields.rend(),
                                  [&](const auto& field) { return field.first == name; });
  return found == fields.rend() ? kAbsent : found->second;
}

}  // namespace subgate::http
