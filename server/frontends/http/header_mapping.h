// Maps the attributes of a message to HTTP headers, and back.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/net/message.h"
#include "wire/message.h"

namespace subgate::websub {

// Returns the headers that describe `message`, a durable delivery. Whatever the message contains,
// all names and values are valid in HTTP.
http::Headers MapMessageToHeaders(const wire::MessageView& message, const std::string& gateway_id);

// The message for content that arrived over HTTP.
struct InboundMessage {
  InboundMessage(std::string subject, const http::Headers& http_headers, std::string body);

  // Returns true if its Subgate-Via header shows that the gateway `gateway_id` has sent it before.
  bool WasSentBy(const std::string& gateway_id) const;

  std::string subject;
  std::string data;
  std::string content_type;
  std::string id;
  std::string key;
  http::Headers headers;
};

// Like wire::CheckSubject(), but also rejects reply addresses.
absl::Status CheckHttpSubject(std::string_view subject);

// Parses the `Name: value` lines that an admin configured. Rejects the headers that the gateway
// sets itself. An error never contains a value, which may be a credential.
absl::StatusOr<http::Headers> ParseHeaderLines(const std::vector<std::string>& lines);

}  // namespace subgate::websub
