#include "client/cli/message_source.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "client/cli/input.h"
#include "wire/text.h"

namespace subgate::cli {

std::vector<Argument> MessageArguments::Declare(Command& command) {
  command.AddPositional("SUBJECT", subject, "The subject, such as orders.eu.created").Required();
  const Argument given_body = command.AddPositional(
      "BODY", body,
      "May contain {{Count}} and other placeholders; default: standard input, unchanged");
  command.AddOption("-H,--header", "NAME:VALUE", headers, "Add a header; may be repeated");
  command.AddOption("--content-type", "TYPE", content_type, "The media type of the body");
  command.AddOption("--sleep", "DURATION", sleep, "The delay between messages");
  return {given_body,
          command.AddOption("--count", "N", count, "The number of messages to send").Positive()};
}

absl::StatusOr<MessageSource> MessageSource::Create(const MessageArguments& arguments) {
  absl::Status status;
  const auto parse = [&status](std::string_view text) {
    absl::StatusOr<Template> parsed = Template::Parse(text);
    status.Update(parsed.status());
    return std::move(parsed).value_or(Template());
  };
  MessageSource source;
  source.subject_ = parse(arguments.subject);
  source.body_ = parse(arguments.body.value_or(""));
  source.id_ = parse(arguments.id);
  source.key_ = parse(arguments.key);
  source.reply_to_ = parse(arguments.reply_to);
  source.content_type_ = arguments.content_type;
  for (const std::string& header : arguments.headers) {
    const size_t colon = header.find(':');
    const std::string name(absl::StripAsciiWhitespace(header.substr(0, colon)));
    if (colon == std::string::npos || name.empty()) {
      return MakeUsageError("header " + wire::Quote(header) + " is not of the form NAME:VALUE");
    }
    if (std::ranges::any_of(source.header_templates_,
                            [&](const auto& earlier) { return earlier.first == name; })) {
      return MakeUsageError("header " + wire::Quote(name) + " is given twice; join its values");
    }
    source.header_templates_.emplace_back(
        name, parse(wire::ToStd(absl::StripLeadingAsciiWhitespace(header.substr(colon + 1)))));
  }
  if (!status.ok()) return status;
  if (!arguments.body) {
    absl::StatusOr<std::string> input = ReadStandardInput();
    if (!input.ok()) return input.status();
    source.body_ = Template(*std::move(input));
  }
  return source;
}

client::OutgoingMessage MessageSource::Next() {
  ++count_;
  headers_.clear();
  for (auto& [name, value] : header_templates_) headers_.emplace_back(name, value.Expand(count_));
  return {.subject = subject_.Expand(count_),
          .data = body_.Expand(count_),
          .headers = headers_,
          .id = id_.Expand(count_),
          .key = key_.Expand(count_),
          .content_type = content_type_,
          .reply_to = reply_to_.Expand(count_)};
}

}  // namespace subgate::cli
