// Builds the output of --json. It confines nlohmann-json, which compiles slowly, to one file.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

namespace subgate::cli {

// A JSON object whose members keep their insertion order. Each name may be added only once.
class JsonObject {
 public:
  JsonObject();
  JsonObject(JsonObject&&) noexcept;
  ~JsonObject();

  JsonObject& AddString(std::string_view name, std::string_view value);
  JsonObject& AddStrings(std::string_view name, const std::vector<std::string>& values);
  JsonObject& AddInteger(std::string_view name, int64_t value);
  JsonObject& AddSeconds(std::string_view name, absl::Duration value);
  JsonObject& AddBool(std::string_view name, bool value);
  JsonObject& AddObject(std::string_view name, JsonObject value);
  JsonObject& AddObjects(std::string_view name, std::vector<JsonObject> values);

  // Returns compact JSON and a line feed. All control characters in strings are escaped, and
  // invalid UTF-8 is replaced with U+FFFD.
  std::string FormatLine() const;

 private:
  struct Members;

  std::unique_ptr<Members> members_;
};

}  // namespace subgate::cli
