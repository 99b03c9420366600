#include "client/cli/message_format.h"

#include <array>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "wire/text.h"

namespace subgate::cli {
namespace {

std::array<client::Header, 3> GetAttributes(const client::Message& message) {
  return {{{"id", message.id()}, {"key", message.key()}, {"content_type", message.content_type()}}};
}

}  // namespace

void MessageStyle::Declare(Command& command) {
  const Argument raw_flag =
      command.AddFlag("-r,--raw", raw, "Print only the data, and a line feed");
  command.AddFlag("--headers-only", headers_only, "Omit the data").Excludes(raw_flag);
}

std::string_view MessageFormatter::Format(const client::Message& message, std::string_view title) {
  text_.clear();
  if (json_) {
    JsonObject json;
    AddMessageFields(message, !style_.headers_only, json);
    text_ = json.FormatLine();
    return text_;
  }
  if (!style_.raw) {
    FormatHumanReadable(message, title);
  } else if (terminal_) {
    AppendEscaped(message.data(), Escaping::kLines, text_);
  } else {
    text_ = message.data();
  }
  text_ += '\n';
  return text_;
}

void MessageFormatter::FormatHumanReadable(const client::Message& message, std::string_view title) {
  ++count_;
  absl::StrAppend(&text_, "[#", count_, "] ", wire::ToAbsl(title));
  if (title.empty()) {
    text_ += "Received on \"";
    AppendEscaped(message.subject(), Escaping::kOneLine, text_);
    text_ += '"';
  }
  for (const auto& [name, value] : GetAttributes(message)) {
    if (!value.empty()) absl::StrAppend(&text_, ", ", wire::ToAbsl(name), " ", wire::Quote(value));
  }
  if (!message.reply_to().empty()) {
    absl::StrAppend(&text_, ", reply to \"", EscapeLine(message.reply_to()), "\"");
  }
  if (message.has(wire::kSequence)) {
    absl::StrAppend(&text_, ", sequence ", message.sequence(), ", attempt ",
                    message.delivery_attempt());
  }
  text_ += '\n';
  for (const auto& [name, value] : message.headers()) {
    absl::StrAppend(&text_, EscapeLine(name), ": ", EscapeLine(value), "\n");
  }
  if (style_.headers_only) return;
  if (message.has(wire::kHeaders)) text_ += '\n';
  AppendEscaped(message.data(), Escaping::kLines, text_);
  if (!message.data().ends_with('\n')) text_ += '\n';
}

void AddMessageFields(const client::Message& message, bool with_data, JsonObject& json) {
  json.AddString("subject", message.subject());
  if (with_data && wire::IsUtf8(message.data())) {
    json.AddString("data", message.data());
  } else if (with_data) {
    json.AddString("data_base64", absl::Base64Escape(wire::ToAbsl(message.data())));
  }
  if (message.has(wire::kHeaders)) {
    JsonObject headers;
    for (const auto& [name, value] : message.headers()) headers.AddString(name, value);
    json.AddObject("headers", std::move(headers));
  }
  for (const auto& [name, value] : GetAttributes(message)) {
    if (!value.empty()) json.AddString(name, value);
  }
  if (!message.reply_to().empty()) json.AddString("reply_to", message.reply_to());
  if (const absl::Status error = message.error(); !error.ok()) {
    JsonObject details;
    details.AddString("code", absl::StatusCodeToString(error.code()))
        .AddString("message", wire::ToStd(error.message()));
    json.AddObject("error", std::move(details));
  }
  if (message.has(wire::kSequence)) {
    json.AddInteger("sequence", message.sequence());
    json.AddInteger("delivery_attempt", message.delivery_attempt());
  }
  if (const auto time = message.publish_time())
    json.AddString("publish_time", FormatRfc3339(*time));
}

}  // namespace subgate::cli
