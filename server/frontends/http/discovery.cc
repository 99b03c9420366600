#include "server/frontends/http/discovery.h"

#include <libxml/HTMLparser.h>
#include <libxml/parser.h>
#include <libxml/parserInternals.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/net/fetch.h"
#include "server/net/url.h"
#include "wire/text.h"

namespace subgate::websub {
namespace {

constexpr size_t kMaxHubCount = 4;
// HTML is parsed into a tree, so only the part that can be the head is read.
constexpr size_t kMaxHtmlBytes = 2 << 20;
constexpr size_t kMaxBaseUrlBytes = 4096;
constexpr std::string_view kUtf8ByteOrderMark = "\xEF\xBB\xBF";

std::optional<std::string> ResolveReference(const std::string& base, const std::string& reference) {
  const std::string_view trimmed = wire::ToStd(absl::StripAsciiWhitespace(reference));
  return trimmed.empty() ? std::nullopt : http::ResolveUrl(base, trimmed);
}

// Returns the base URL inside an element whose `xml:base` or `<base href>` is `reference`.
std::string ResolveBase(const std::string& base, const std::string& reference) {
  const std::string resolved = ResolveReference(base, reference).value_or(base);
  return resolved.size() > kMaxBaseUrlBytes ? base : resolved;
}

// `relations` is the value of a `rel` attribute or parameter.
void AddLink(const std::string& base, const std::string& href, const std::string& relations,
             Links& links) {
  for (auto relation : absl::StrSplit(relations, absl::ByAnyChar(" \t\r\n"))) {
    absl::ConsumePrefix(&relation, "http://www.iana.org/assignments/relation/");
    if (absl::EqualsIgnoreCase(relation, "self") && links.self.empty()) {
      links.self = http::RemoveCredentials(ResolveReference(base, href).value_or(""));
    } else if (absl::EqualsIgnoreCase(relation, "hub") && links.hubs.size() < kMaxHubCount) {
      const std::optional<std::string> hub = ResolveReference(base, href);
      if (hub && http::Url::Parse(*hub).ok()) links.hubs.push_back(*hub);
    }
  }
}

// Removes the text before the first unquoted delimiter from `text`, and returns it without quotes
// and surrounding white space.
std::string ConsumeToken(std::string_view& text, std::string_view delimiters) {
  std::string token;
  for (bool in_quotes = false; !text.empty(); text.remove_prefix(1)) {
    if (!in_quotes && delimiters.contains(text.front())) break;
    if (text.front() == '"') {
      in_quotes = !in_quotes;
      continue;
    }
    if (in_quotes && text.front() == '\\' && text.size() > 1) text.remove_prefix(1);
    token += text.front();
  }
  absl::StripAsciiWhitespace(&token);
  return token;
}

// Consumes `value; name=value; name="value"` up to the next comma, and returns the parameters.
http::Headers ConsumeParameters(std::string_view& text) {
  http::Headers parameters;
  ConsumeToken(text, ";,");
  while (text.starts_with(';')) {
    text.remove_prefix(1);
    std::string name = ConsumeToken(text, "=;,");
    if (text.starts_with('=')) text.remove_prefix(1);
    parameters.emplace_back(std::move(name), ConsumeToken(text, ";,"));
  }
  return parameters;
}

// RFC 8288: <target>; name=value; name="value", <target>...
void ParseLinkHeader(std::string_view text, const std::string& base, Links& links) {
  while (true) {
    const size_t start = text.find('<');
    const size_t end = text.find('>', start);
    if (end == std::string_view::npos) return;
    const std::string target(text.substr(start + 1, end - start - 1));
    text.remove_prefix(end + 1);
    const http::Headers parameters = ConsumeParameters(text);
    AddLink(base, target, std::string(http::FindHeader(parameters, "rel").value_or("")), links);
  }
}

std::string_view ToStringView(const xmlChar* text) {
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

// Reads the links of an Atom or RSS feed, or of an XHTML page.
class XmlLinkParser {
 public:
  // Returns nothing if `body` has no root element, or with `feeds_only`, if that is not a feed's.
  // `charset` is empty or known to libxml2.
  static std::optional<Links> Parse(std::string_view body, const std::string& charset,
                                    const std::string& url, bool feeds_only) {
    // Without handlers that declare or look up entities, only XML's predefined five are known.
    xmlSAXHandler handler = {};
    handler.initialized = XML_SAX2_MAGIC;
    handler.startElementNs = HandleStartElement;
    handler.endElementNs = HandleEndElement;
    handler.serror = [](void* /*user_data*/, auto /*error*/) {};
    XmlLinkParser self(url, feeds_only);
    self.parser_ = xmlCreatePushParserCtxt(&handler, &self, nullptr, 0, nullptr);
    if (self.parser_ == nullptr) return std::nullopt;
    int options = XML_PARSE_RECOVER | XML_PARSE_NONET;
    if (!charset.empty()) {
      options |= XML_PARSE_IGNORE_ENC;
      xmlSwitchToEncoding(self.parser_, xmlFindCharEncodingHandler(charset.c_str()));
    }
    xmlCtxtUseOptions(self.parser_, options);
    xmlParseChunk(self.parser_, body.data(), static_cast<int>(body.size()), /*terminate=*/1);
    xmlFreeDoc(self.parser_->myDoc);  // libxml2 creates one to hold DTD declarations.
    xmlFreeParserCtxt(self.parser_);
    return self.has_root_ ? std::optional(std::move(self.links_)) : std::nullopt;
  }

 private:
  struct BaseUrl {
    int depth;  // It applies until the element at this depth ends.
    std::string url;
  };

  static constexpr size_t kMaxBaseUrlCount = 16;

  XmlLinkParser(const std::string& url, bool feeds_only)
      : feeds_only_(feeds_only), base_urls_{{0, url}} {}

  static void HandleStartElement(void* user_data, const xmlChar* name, const xmlChar* /*prefix*/,
                                 const xmlChar* /*uri*/, int /*namespace_count*/,
                                 const xmlChar** /*namespaces*/, int attribute_count,
                                 int /*defaulted_count*/, const xmlChar** attributes) {
    const auto get_attribute = [&](std::string_view prefix, std::string_view local_name) {
      // Each attribute is a name, a prefix, a namespace, and the start and end of its value.
      for (const xmlChar** fields = attributes; fields < attributes + 5L * attribute_count;
           fields += 5) {
        if (ToStringView(fields[0]) != local_name || ToStringView(fields[1]) != prefix) continue;
        // When it does not substitute entities, libxml2 reports an ampersand in this form.
        return absl::StrReplaceAll(std::string(fields[3], fields[4]), {{"&#38;", "&"}});
      }
      return std::string();
    };
    static_cast<XmlLinkParser*>(user_data)->EnterElement(ToStringView(name), get_attribute);
  }

  static void HandleEndElement(void* user_data, const xmlChar* /*name*/, const xmlChar* /*prefix*/,
                               const xmlChar* /*uri*/) {
    static_cast<XmlLinkParser*>(user_data)->LeaveElement();
  }

  void EnterElement(std::string_view name, const auto& get_attribute) {
    if (!has_root_ && feeds_only_ && name != "feed" && name != "rss" && name != "RDF") {
      return xmlStopParser(parser_);
    }
    has_root_ = true;
    // Third parties can write links in a feed's entries and in a page's body.
    if (ignored_depth_ > 0 || name == "entry" || name == "item" || name == "body") {
      ++ignored_depth_;
      return;
    }
    ++depth_;
    PushBaseUrl(depth_, get_attribute("xml", "base"));
    if (name == "base") PushBaseUrl(depth_ - 1, get_attribute("", "href"));
    if (name == "link") {
      AddLink(base_urls_.back().url, get_attribute("", "href"), get_attribute("", "rel"), links_);
    }
  }

  void LeaveElement() {
    if (ignored_depth_ > 0) {
      --ignored_depth_;
    } else if (depth_ > 0) {
      --depth_;
      while (base_urls_.back().depth > depth_) base_urls_.pop_back();
    }
  }

  void PushBaseUrl(int depth, const std::string& reference) {
    if (reference.empty() || base_urls_.size() == kMaxBaseUrlCount) return;
    base_urls_.push_back({depth, ResolveBase(base_urls_.back().url, reference)});
  }

  const bool feeds_only_;
  xmlParserCtxt* parser_ = nullptr;
  bool has_root_ = false;
  int depth_ = 0;          // The number of open elements, without the ignored ones.
  int ignored_depth_ = 0;  // The number of open elements that are ignored.
  std::vector<BaseUrl> base_urls_;
  Links links_;
};

std::string GetHtmlAttribute(const xmlNode* element, const char* name) {
  xmlChar* const value = xmlGetProp(element, reinterpret_cast<const xmlChar*>(name));
  std::string text(ToStringView(value));
  xmlFree(value);
  return text;
}

// Appends the elements under `parent` that precede the page's body. Returns false at the body.
bool CollectHeadElements(const xmlNode* parent, std::vector<const xmlNode*>& elements) {
  for (const xmlNode* node = parent->children; node != nullptr; node = node->next) {
    if (node->type != XML_ELEMENT_NODE) continue;
    if (ToStringView(node->name) == "body") return false;
    elements.push_back(node);
    // libxml2 limits the depth of the tree to 256.
    if (!CollectHeadElements(node, elements)) return false;
  }
  return true;
}

Links ParseHtmlLinks(std::string_view body, const std::string& charset, const std::string& url) {
  int options = HTML_PARSE_RECOVER | HTML_PARSE_NONET | HTML_PARSE_NOERROR | HTML_PARSE_NOWARNING;
  if (!charset.empty()) options |= HTML_PARSE_IGNORE_ENC;
  const std::unique_ptr<xmlDoc, decltype(&xmlFreeDoc)> document(
      htmlReadMemory(body.data(), static_cast<int>(body.size()), nullptr,
                     charset.empty() ? nullptr : charset.c_str(), options),
      xmlFreeDoc);
  const xmlNode* const root = document ? xmlDocGetRootElement(document.get()) : nullptr;
  std::vector<const xmlNode*> elements;
  if (root != nullptr) CollectHeadElements(root, elements);

  // The first base element with an href applies to the whole page.
  std::string base_reference;
  for (const xmlNode* element : elements) {
    if (ToStringView(element->name) == "base" && base_reference.empty()) {
      base_reference = GetHtmlAttribute(element, "href");
    }
  }
  const std::string base = ResolveBase(url, base_reference);
  Links links;
  for (const xmlNode* element : elements) {
    if (ToStringView(element->name) != "link") continue;
    AddLink(base, GetHtmlAttribute(element, "href"), GetHtmlAttribute(element, "rel"), links);
  }
  return links;
}

// Reads `feed_url` and `hubs` of a JSON Feed. As a SAX handler it builds no tree, and keeps what
// precedes a syntax error or the end of a truncated body. nlohmann-json names the functions.
class JsonFeedLinkParser final : public nlohmann::json_sax<nlohmann::json> {
 public:
  static Links Parse(std::string_view body, const std::string& url) {
    JsonFeedLinkParser self(url);
    nlohmann::json::sax_parse(body, &self);
    return std::move(self.links_);
  }

  bool start_object(size_t /*size*/) override {
    ++depth_;
    return true;
  }
  bool end_object() override {
    if (IsInHubObject()) {
      if (absl::EqualsIgnoreCase(hub_type_, "WebSub")) AddLink(url_, hub_url_, "hub", links_);
      hub_type_.clear();
      hub_url_.clear();
    }
    return end_array();
  }
  bool start_array(size_t /*size*/) override {
    ++depth_;
    return depth_ > 1;  // A feed is an object.
  }
  bool end_array() override {
    --depth_;
    return true;
  }
  bool key(std::string& name) override {
    (depth_ == 1 ? feed_key_ : nested_key_) = name;
    return true;
  }
  bool string(std::string& value) override {
    if (depth_ == 1 && feed_key_ == "feed_url") AddLink(url_, value, "self", links_);
    if (IsInHubObject() && nested_key_ == "type") hub_type_ = value;
    if (IsInHubObject() && nested_key_ == "url") hub_url_ = value;
    return true;
  }
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const std::string& /*text*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return false;
  }

 private:
  explicit JsonFeedLinkParser(const std::string& url) : url_(url) {}

  bool IsInHubObject() const { return depth_ == 3 && feed_key_ == "hubs"; }

  const std::string& url_;
  int depth_ = 0;
  std::string feed_key_;
  std::string nested_key_;
  std::string hub_type_;
  std::string hub_url_;
  Links links_;
};

// Returns the charset to give libxml2, or an empty string to let it use the document's own. As in
// RFC 7303 and HTML, a byte order mark overrides the header, and the header overrides the markup.
std::string SelectCharset(std::string_view content_type, std::string_view body) {
  if (body.starts_with(kUtf8ByteOrderMark)) return "UTF-8";
  if (body.starts_with("\xFE\xFF") || body.starts_with("\xFF\xFE")) return "";
  const http::Headers parameters = ConsumeParameters(content_type);
  std::string charset(http::FindHeader(parameters, "charset").value_or(""));
  xmlCharEncodingHandler* const decoder = xmlFindCharEncodingHandler(charset.c_str());
  if (decoder == nullptr) return "";
  xmlCharEncCloseFunc(decoder);
  return charset;
}

void IgnoreLibxmlError(void* /*context*/, const char* /*format*/, ...) {}

// Feeds are often served with the wrong media type, so the parsers are tried in turn. The XML and
// JSON parsers stop at the first byte of another format.
Links ParseBodyLinks(const http::Response& response, const std::string& url) {
  static std::once_flag initialized;
  std::call_once(initialized, xmlInitParser);
  // The setting is per thread. Encoding errors bypass a parser's handlers and would go to stderr.
  xmlSetGenericErrorFunc(nullptr, IgnoreLibxmlError);

  const std::string_view type = http::FindHeader(response.headers, "Content-Type").value_or("");
  const bool is_html = absl::StartsWithIgnoreCase(wire::ToAbsl(type), "text/html");
  const std::string charset = SelectCharset(type, response.body);
  std::string_view body = response.body;
  // XML allows no blank lines before its declaration, but templates often emit them.
  if (body.starts_with(kUtf8ByteOrderMark)) body.remove_prefix(kUtf8ByteOrderMark.size());
  body = wire::ToStd(absl::StripLeadingAsciiWhitespace(wire::ToAbsl(body)));

  // The parsers would recover a tag that is cut off, with half of its href.
  std::string_view markup = is_html ? body.substr(0, kMaxHtmlBytes) : body;
  if (response.body_truncated || markup.size() < body.size()) {
    markup = markup.substr(0, markup.rfind('<'));
  }
  if (auto links = XmlLinkParser::Parse(markup, charset, url, is_html)) return *std::move(links);
  Links links = JsonFeedLinkParser::Parse(body, url);
  const bool is_json_feed = !links.hubs.empty() || !links.self.empty();
  return is_html && !is_json_feed ? ParseHtmlLinks(markup, charset, url) : links;
}

}  // namespace

Links DiscoverLinks(const http::Response& response, const std::string& url) {
  const std::string base = http::RemoveCredentials(url);
  Links links;
  for (const auto& [name, value] : response.headers) {
    if (absl::EqualsIgnoreCase(name, "Link")) ParseLinkHeader(value, base, links);
  }
  if (links.hubs.empty() || links.self.empty()) {
    Links body_links = ParseBodyLinks(response, base);
    if (links.hubs.empty()) links.hubs = std::move(body_links.hubs);
    if (links.self.empty()) links.self = std::move(body_links.self);
  }
  if (links.self.empty()) links.self = base;
  return links;
}

std::vector<std::string> RankHubs(const std::vector<std::string>& hubs) {
  std::vector<std::string> ranked;
  std::vector<std::string> upgraded_hubs;
  std::vector<std::string> http_hubs;
  for (const std::string& hub : hubs) {
    const auto url = http::Url::Parse(hub);
    if (!url.ok()) continue;
    if (url->https) {
      ranked.push_back(hub);
      continue;
    }
    http_hubs.push_back(hub);
    const bool has_port = url->authority.ends_with(":" + std::to_string(url->port));
    if (!has_port) upgraded_hubs.push_back("https" + hub.substr(hub.find(':')));
  }
  ranked.insert(ranked.end(), upgraded_hubs.begin(), upgraded_hubs.end());
  ranked.insert(ranked.end(), http_hubs.begin(), http_hubs.end());
  return ranked;
}

}  // namespace subgate::websub
