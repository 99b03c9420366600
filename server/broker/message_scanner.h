// Validates one encoded message from a client, without copying it.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/broker/limits.h"

namespace subgate {

// Subscribers receive the publisher's own bytes, so a message that passes must be valid for every
// subscriber's parser. The scan accepts only the canonical form that protobuf libraries write: each
// client field at most once, and no other field. Any other message must be normalized first.
class MessageScanner {
 public:
  struct MessageInfo {
    std::string_view subject;
    bool same_subject;  // Equal to that of the previous valid message.
    bool has_id;
    bool has_key;
    bool has_reply_to;
    bool has_error;
  };
  enum class ScanResult : uint8_t { kValid, kNonCanonical, kInvalid };

  explicit MessageScanner(const Limits& limits) : limits_(limits) {}

  // After kNonCanonical, scan the result of Normalize(). After kInvalid, see error(). The bytes of
  // a valid message must outlive the scan of the next valid one.
  ScanResult Scan(std::string_view message, MessageInfo& info);
  const absl::Status& error() const { return error_; }
  // Call after accepting a message that this scanner did not pass.
  void ClearLastSubject() { last_subject_ = {}; }

  // Re-encodes `message` with the generated parser, without unknown and gateway-only fields.
  static absl::StatusOr<std::string> Normalize(std::string_view message);

 private:
  ScanResult ScanOptional(uint32_t tag, std::string_view bytes);
  ScanResult CheckText(const char* name, std::string_view text);
  ScanResult Reject(absl::Status error);

  const Limits& limits_;
  std::string_view last_subject_;
  absl::Status error_;
};

}  // namespace subgate
