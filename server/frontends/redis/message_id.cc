#include "server/frontends/redis/message_id.h"

#include <nlohmann/json.hpp>
#include <optional>

#include "server/util/digest.h"

namespace subgate::bridges::redis {
namespace {

constexpr size_t kDigestBytes = 16;
constexpr size_t kMaxFieldBytesInId = 256;

// Finds a string or number field of the top-level JSON object, without building a tree. A handler
// returns false to stop the parser.
class FieldFinder final : public nlohmann::json::json_sax_t {
 public:
  explicit FieldFinder(const std::string& name) : name_(name) {}
  const std::optional<std::string>& value() const { return value_; }

  bool key(string_t& key) override {
    at_target_ = depth_ == 1 && key == name_;
    return true;
  }
  bool string(string_t& text) override { return !at_target_ || SetValue(text); }
  bool number_integer(int64_t number) override {
    return !at_target_ || SetValue(std::to_string(number));
  }
  bool number_unsigned(uint64_t number) override {
    return !at_target_ || SetValue(std::to_string(number));
  }
  bool number_float(double, const string_t& text) override { return !at_target_ || SetValue(text); }
  bool null() override { return !at_target_; }
  bool boolean(bool) override { return !at_target_; }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return ChangeDepth(1); }
  bool start_array(size_t) override { return ChangeDepth(1); }
  bool end_object() override { return ChangeDepth(-1); }
  bool end_array() override { return ChangeDepth(-1); }
  bool parse_error(size_t, const std::string&, const nlohmann::json::exception&) override {
    return false;
  }

 private:
  bool SetValue(const std::string& text) {
    value_ = text;
    return false;
  }
  bool ChangeDepth(int change) {
    depth_ += change;
    return !at_target_;
  }

  const std::string& name_;
  int depth_ = 0;
  bool at_target_ = false;
  std::optional<std::string> value_;
};

}  // namespace

std::string ComputeMessageId(const Route& route, std::string_view channel,
                             std::string_view payload) {
  std::string id;
  if (!route.id_field.empty()) {
    FieldFinder finder(route.id_field);
    nlohmann::json::sax_parse(payload.begin(), payload.end(), &finder);
    if (!finder.value()) return "";
    if (finder.value()->size() <= kMaxFieldBytesInId) id = *finder.value() + "/";
  } else if (!route.deduplicate) {
    return "";
  }
  return id + ComputeHexDigest({channel, payload}, kDigestBytes);
}

}  // namespace subgate::bridges::redis
