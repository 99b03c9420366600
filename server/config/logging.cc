#include "server/config/logging.h"

#include <memory>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "spdlog/pattern_formatter.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"
#include "wire/text.h"

namespace subgate {
namespace {

std::string EscapeControlCharacters(const std::string& text) {
  std::string escaped;
  for (const char byte : text) {
    if (absl::ascii_iscntrl(byte)) {
      absl::StrAppendFormat(&escaped, "\\u%04x", byte);
    } else {
      escaped += byte;
    }
  }
  return escaped;
}

// Formats a log message as valid UTF-8 on one line: as plain text, or as a JSON string.
class MessageFormatter final : public spdlog::custom_flag_formatter {
 public:
  explicit MessageFormatter(bool json) : json_(json) {}

  void format(const spdlog::details::log_msg& event, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    std::string message(event.payload.data(), event.payload.size());
    if (!wire::IsUtf8(message)) message = absl::CHexEscape(message);
    // This also escapes DEL, which JSON allows in a string.
    out.append(EscapeControlCharacters(json_ ? nlohmann::json(message).dump() : message));
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<MessageFormatter>(json_);
  }

 private:
  const bool json_;
};

}  // namespace

void StartLogging(const LogOptions& options) {
  const bool json = options.format == LogOptions::Format::kJson;
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<MessageFormatter>('*', json);
  formatter->set_pattern(json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%*})"
                              : "%Y-%m-%dT%H:%M:%S.%eZ %-7l %*");
  auto logger =
      std::make_shared<spdlog::logger>("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_formatter(std::move(formatter));
  logger->set_level(static_cast<spdlog::level::level_enum>(spdlog::level::debug +
                                                           static_cast<int>(options.level)));
  spdlog::set_default_logger(std::move(logger));
}

}  // namespace subgate
