#include "client/cli/json.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_format.h"

namespace subgate::cli {
namespace {

using Json = nlohmann::ordered_json;

// JSON permits DEL and the C1 controls (U+0080 to U+009F) unescaped, but a terminal interprets
// them. In UTF-8, a C1 control is 0xc2 followed by its code point.
std::string EscapeTerminalControls(std::string json) {
  if (!json.contains('\x7f') && !json.contains('\xc2')) return json;
  std::string escaped;
  for (size_t i = 0; i < json.size(); ++i) {
    const bool is_c1 = json[i] == '\xc2' && static_cast<uint8_t>(json[i + 1]) < 0xa0;
    if (is_c1) ++i;
    if (is_c1 || json[i] == '\x7f') {
      absl::StrAppendFormat(&escaped, "\\u%04x", static_cast<uint8_t>(json[i]));
    } else {
      escaped += json[i];
    }
  }
  return escaped;
}

}  // namespace

struct JsonObject::Members {
  // Appends directly, because ordered_json's operator[] searches linearly and a message can have
  // thousands of headers.
  void Add(std::string_view name, Json value) {
    object.get_ref<Json::object_t&>().emplace_back(name, std::move(value));
  }

  Json object = Json::object();
};

JsonObject::JsonObject() : members_(std::make_unique<Members>()) {
  // Growing the member vector copies the values, including a message's data.
  constexpr size_t kInitialCapacity = 16;
  members_->object.get_ref<Json::object_t&>().reserve(kInitialCapacity);
}

JsonObject::JsonObject(JsonObject&&) noexcept = default;
JsonObject::~JsonObject() = default;

JsonObject& JsonObject::AddString(std::string_view name, std::string_view value) {
  members_->Add(name, value);
  return *this;
}

JsonObject& JsonObject::AddStrings(std::string_view name, const std::vector<std::string>& values) {
  members_->Add(name, values);
  return *this;
}

JsonObject& JsonObject::AddInteger(std::string_view name, int64_t value) {
  members_->Add(name, value);
  return *this;
}

JsonObject& JsonObject::AddSeconds(std::string_view name, absl::Duration value) {
  // Print 30 rather than 30.0.
  const int64_t whole_seconds = absl::ToInt64Seconds(value);
  if (absl::Seconds(whole_seconds) == value) return AddInteger(name, whole_seconds);
  members_->Add(name, absl::ToDoubleSeconds(value));
  return *this;
}

JsonObject& JsonObject::AddBool(std::string_view name, bool value) {
  members_->Add(name, value);
  return *this;
}

JsonObject& JsonObject::AddObject(std::string_view name, JsonObject value) {
  members_->Add(name, std::move(value.members_->object));
  return *this;
}

JsonObject& JsonObject::AddObjects(std::string_view name, std::vector<JsonObject> values) {
  Json array = Json::array();
  for (JsonObject& value : values) array.push_back(std::move(value.members_->object));
  members_->Add(name, std::move(array));
  return *this;
}

std::string JsonObject::FormatLine() const {
  std::string json = members_->object.dump(/*indent=*/-1, /*indent_char=*/' ',
                                           /*ensure_ascii=*/false, Json::error_handler_t::replace);
  return EscapeTerminalControls(std::move(json)) + '\n';
}

}  // namespace subgate::cli
