#include "client/cpp/src/message_encoder.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "wire/error.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::client {

absl::Status CheckAttributes(const OutgoingMessage& message) {
  using wire::Reason;
  constexpr size_t kMaxAttributeBytes = 1024;
  for (const auto& [name, text] : {std::pair("id", message.id), std::pair("key", message.key),
                                   std::pair("content_type", message.content_type)}) {
    if (text.empty()) continue;
    if (text.size() > kMaxAttributeBytes) {
      return wire::Error(Reason::kMessageTooLarge, absl::StrCat("the ", name, " is over ",
                                                                kMaxAttributeBytes, " bytes long"));
    }
    if (!wire::IsUtf8(text)) {
      return wire::Error(Reason::kInvalidArgument, absl::StrCat("the ", name, " is not UTF-8"));
    }
  }
  for (const auto& [name, value] : message.headers) {
    if (wire::IsUtf8(name) && wire::IsUtf8(value)) continue;
    return wire::Error(Reason::kInvalidArgument,
                       "header " + wire::Quote(name) + " is not UTF-8; send binary data as base64");
  }
  if (message.reply_to.empty()) return absl::OkStatus();
  const absl::Status status = wire::CheckSubject(message.reply_to);
  return status.ok() ? status : wire::WithPrefix("reply_to: ", status);
}

}  // namespace subgate::client
