// Text with placeholders such as {{Count}}, which are expanded for each message.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace subgate::cli {

class Template {
 public:
  // {{Request}} is valid only if `in_reply` is true.
  static absl::StatusOr<Template> Parse(std::string_view text, bool in_reply = false);
  // Creates a template that expands to `text` verbatim.
  explicit Template(std::string text = "") : parts_{{.text = std::move(text)}} {}

  // The result is valid until the next call.
  std::string_view Expand(int64_t count, std::string_view request = {});

 private:
  enum class Kind : uint8_t {
    kNone,
    kCount,
    kTime,
    kTimeStamp,
    kUnix,
    kUnixNano,
    kId,
    kRandom,
    kRequest,
  };
  // Literal text and the placeholder that follows it.
  struct Part {
    std::string text;
    Kind kind = Kind::kNone;
    uint32_t min_size = 0;
    uint32_t max_size = 0;
  };

  static absl::Status ParsePlaceholder(std::string_view placeholder, bool in_reply, Part& part);
  void AppendPlaceholder(const Part& part, int64_t count, std::string_view request);

  std::vector<Part> parts_;
  std::string expanded_;
};

}  // namespace subgate::cli
