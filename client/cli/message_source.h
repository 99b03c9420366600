// Generates the messages of `pub` and `request` from their arguments.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/command.h"
#include "client/cli/template.h"
#include "subgate/types.h"

namespace subgate::cli {

struct MessageArguments {
  // Declares all fields except `id`, `key` and `reply_to`. Returns the arguments that conflict with
  // --lines.
  std::vector<Argument> Declare(Command& command);

  std::string subject;
  std::optional<std::string> body;
  std::vector<std::string> headers;
  std::string content_type;
  int64_t count = 1;
  absl::Duration sleep;

  std::string id;
  std::string key;
  std::string reply_to;
};

class MessageSource {
 public:
  // Reads the body from standard input if `arguments` has none.
  static absl::StatusOr<MessageSource> Create(const MessageArguments& arguments);

  // The result is valid until the next call.
  client::OutgoingMessage Next();
  int64_t count() const { return count_; }

 private:
  Template subject_;
  Template body_;
  Template id_;
  Template key_;
  Template reply_to_;
  std::string content_type_;
  std::vector<std::pair<std::string, Template>> header_templates_;
  std::vector<client::Header> headers_;
  int64_t count_ = 0;
};

}  // namespace subgate::cli
