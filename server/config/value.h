// The types of settings. Each Bind function returns a Value that parses text into `variable`, and
// formats `variable` as text that parses to the same value. `variable` must outlive the Value.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace subgate {

struct Value {
  enum class Kind : uint8_t {
    kSingle,
    kSwitch,    // Its flag needs no argument.
    kRepeated,  // Any number of texts. The other kinds have exactly one.
  };
  using Texts = std::vector<std::string>;

  Kind kind = Kind::kSingle;
  // Represents the value in --help, such as PATH.
  std::string placeholder;
  // Replaces the variable. An error quotes the invalid text and describes the expected form.
  std::function<absl::Status(const Texts&)> parse;
  std::function<Texts()> format;
};

Value MakeSingleValue(std::string placeholder,
                      std::function<absl::Status(const std::string&)> parse,
                      std::function<std::string()> format);

// Returns the error "`text` is not `expected`", where `expected` is a phrase such as "a number".
absl::Status MakeValueError(const std::string& text, const std::string& expected);

using TextCheck = std::function<absl::Status(const std::string&)>;
Value BindText(std::string& variable, std::string placeholder, TextCheck check);
Value BindRepeated(std::vector<std::string>& variable, std::string placeholder, TextCheck check);

Value BindSwitch(bool& variable);
// A leading `~/` is the home directory.
Value BindPath(std::string& variable);
// Accepts texts such as 250ms, 30s, 1h30m or 7d.
Value BindDuration(absl::Duration& variable, absl::Duration min = absl::Milliseconds(1));

absl::Status ParseCount(const std::string& text, int64_t min, int64_t max, int64_t& count);
absl::Status ParseSize(const std::string& text, int64_t min, int64_t max, int64_t& bytes);
std::string FormatSize(int64_t bytes);
// Sets `index` to the position of `text` in `names`. Case is ignored, and `-` matches `_`.
absl::Status ParseChoice(const std::string& text, const Value::Texts& names, size_t& index);
std::string FormatChoices(const Value::Texts& names);

template <typename Integer>
Value BindCount(Integer& variable, int64_t min = 1,
                int64_t max = std::numeric_limits<int32_t>::max()) {
  const auto parse = [&variable, min, max](const std::string& text) {
    int64_t count = 0;
    absl::Status status = ParseCount(text, min, max, count);
    if (status.ok()) variable = static_cast<Integer>(count);
    return status;
  };
  return MakeSingleValue("N", parse, [&variable] { return std::to_string(variable); });
}

// A number of bytes, such as 4096, 10MB, 1.5 GiB or 512Mi.
template <typename Integer>
Value BindSize(Integer& variable, int64_t min = 1024, int64_t max = int64_t{1} << 50) {
  const auto parse = [&variable, min, max](const std::string& text) {
    int64_t bytes = 0;
    absl::Status status = ParseSize(text, min, max, bytes);
    if (status.ok()) variable = static_cast<Integer>(bytes);
    return status;
  };
  return MakeSingleValue("SIZE", parse, [&variable] { return FormatSize(variable); });
}

// An enum or a bool. `names` are the names of its values 0, 1 and so on.
template <typename Enum>
Value BindChoice(Enum& variable, const Value::Texts& names) {
  const auto parse = [&variable, names](const std::string& text) {
    size_t index = 0;
    absl::Status status = ParseChoice(text, names, index);
    if (status.ok()) variable = static_cast<Enum>(index);
    return status;
  };
  return MakeSingleValue(FormatChoices(names), parse,
                         [&variable, names] { return names[static_cast<size_t>(variable)]; });
}

}  // namespace subgate
