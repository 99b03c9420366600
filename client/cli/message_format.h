// Formats received messages for output.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "client/cli/command.h"
#include "client/cli/json.h"
#include "client/cli/text.h"
#include "subgate/types.h"

namespace subgate::cli {

struct MessageStyle {
  // Declares --raw and --headers-only.
  void Declare(Command& command);

  bool raw = false;
  bool headers_only = false;
};

class MessageFormatter {
 public:
  MessageFormatter(Session& session, MessageStyle style)
      : style_(style), json_(session.json()), terminal_(session.output().terminal()) {}

  // The result is valid until the next call. A non-empty `title` replaces the subject in the
  // heading.
  std::string_view Format(const client::Message& message, std::string_view title = {});

 private:
  void FormatHumanReadable(const client::Message& message, std::string_view title);

  const MessageStyle style_;
  const bool json_;
  const bool terminal_;
  int64_t count_ = 0;
  std::string text_;
};

// Adds the fields of `message` that are set to `json`.
void AddMessageFields(const client::Message& message, bool with_data, JsonObject& json);

}  // namespace subgate::cli
