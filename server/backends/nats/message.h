// Messages in the form that NATS carries.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "wire/message.h"

struct __natsMsg;  // NOLINT(bugprone-reserved-identifier): nats.c's name.

namespace subgate::nats {

constexpr int kNoRespondersStatus = 503;
// The status of a locally generated notice. On a connection with an `on_idle` callback, a
// subscription to client subjects drops messages when its handler falls too far behind. The handler
// then receives notices on the subscription's pattern, whose `Description` headers sum to the
// number of dropped messages.
constexpr int kOverloadStatus = 599;

// A view of a message to send. Header names must be visible ASCII without a colon. Header values
// must be non-empty, without control characters and without leading or trailing spaces.
struct OutboundMessage {
  std::string_view subject = {};
  std::string_view reply = {};
  std::span<const wire::Header> headers = {};
  std::string_view data = {};

  // The size that NATS compares with its max_payload: the data and the encoded headers.
  size_t payload_size() const;
};

class MessageWriter {
 public:
  virtual ~MessageWriter() = default;
  // Rejects a message over max_payload, for which NATS would close the connection.
  virtual absl::Status Write(const OutboundMessage& message) = 0;
};

// Returns MESSAGE_TOO_LARGE if `payload_size` exceeds `max_payload`.
absl::Status CheckPayloadSize(size_t payload_size, size_t max_payload);

// Owns a nats.c message. The returned views are valid for its lifetime. Not thread-safe.
class InboundMessage {
 public:
  explicit InboundMessage(__natsMsg* message) : message_(message) {}

  std::string_view subject() const;
  std::string_view reply() const;
  std::string_view data() const;
  // Returns the first value of the header. `name` is case-sensitive.
  std::optional<std::string_view> FindHeader(const char* name) const;
  // A repeated header has one consecutive entry per value.
  std::vector<wire::Header> GetHeaders() const;
  // The status of a server notice, such as 503, or 0. The header `Description` has its text.
  int status_code() const;
  // On a core NATS subscription, any other status comes from a publisher's own `Status` header.
  bool is_notice() const {
    return status_code() == kNoRespondersStatus || status_code() == kOverloadStatus;
  }

 private:
  struct Deleter {
    void operator()(__natsMsg* message) const;
  };

  std::unique_ptr<__natsMsg, Deleter> message_;
};

}  // namespace subgate::nats
