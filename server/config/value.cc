#include "server/config/value.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "wire/text.h"

namespace subgate {
namespace {

struct Unit {
  const char* name;
  int64_t bytes;
};
// In descending order of size.
constexpr std::array<Unit, 9> kUnits = {{
    {"TiB", int64_t{1} << 40},
    {"TB", 1'000'000'000'000},
    {"GiB", 1 << 30},
    {"GB", 1'000'000'000},
    {"MiB", 1 << 20},
    {"MB", 1'000'000},
    {"KiB", 1 << 10},
    {"kB", 1'000},
    {"B", 1},
}};

absl::Status MakeRangeError(const std::string& text, const std::string& min,
                            const std::string& max) {
  return absl::InvalidArgumentError(absl::StrCat(
      wire::Quote(text), " is out of range; expected a value from ", min, " to ", max));
}

bool ParseDuration(const std::string& text, absl::Duration& duration) {
  std::string compact = absl::StrReplaceAll(text, {{" ", ""}});
  if (double days = 0; compact.ends_with('d')) {
    compact.pop_back();
    if (!absl::SimpleAtod(compact, &days) || !std::isfinite(days)) return false;
    duration = days * absl::Hours(24);
    return true;
  }
  return absl::ParseDuration(compact, &duration);
}

}  // namespace

Value MakeSingleValue(std::string placeholder,
                      std::function<absl::Status(const std::string&)> parse,
                      std::function<std::string()> format) {
  return {.placeholder = std::move(placeholder),
          .parse =
              [parse = std::move(parse)](const Value::Texts& texts) { return parse(texts.back()); },
          .format = [format = std::move(format)] { return Value::Texts{format()}; }};
}

absl::Status MakeValueError(const std::string& text, const std::string& expected) {
  return absl::InvalidArgumentError(absl::StrCat(wire::Quote(text), " is not ", expected));
}

Value BindText(std::string& variable, std::string placeholder, TextCheck check) {
  const auto parse = [&variable, check = std::move(check)](const std::string& text) {
    absl::Status status = check(text);
    if (status.ok()) variable = text;
    return status;
  };
  return MakeSingleValue(std::move(placeholder), parse, [&variable] { return variable; });
}

Value BindRepeated(std::vector<std::string>& variable, std::string placeholder, TextCheck check) {
  const auto parse = [&variable, check = std::move(check)](const Value::Texts& texts) {
    absl::Status status;
    for (const std::string& text : texts) status.Update(check(text));
    if (status.ok()) variable = texts;
    return status;
  };
  return {.kind = Value::Kind::kRepeated,
          .placeholder = std::move(placeholder),
          .parse = parse,
          .format = [&variable] { return variable; }};
}

Value BindSwitch(bool& variable) {
  const auto parse = [&variable](const std::string& text) {
    return absl::SimpleAtob(text, &variable) ? absl::OkStatus()
                                             : MakeValueError(text, "true or false");
  };
  Value value = MakeSingleValue("", parse, [&variable] { return variable ? "true" : "false"; });
  value.kind = Value::Kind::kSwitch;
  return value;
}

Value BindPath(std::string& variable) {
  const auto parse = [&variable](const std::string& text) {
    if (text.empty()) return MakeValueError(text, "a path");
    const char* const home = std::getenv("HOME");
    variable = home != nullptr && text.starts_with("~/") ? home + text.substr(1) : text;
    return absl::OkStatus();
  };
  return MakeSingleValue("PATH", parse, [&variable] { return variable; });
}

Value BindDuration(absl::Duration& variable, absl::Duration min) {
  const auto parse = [&variable, min](const std::string& text) {
    absl::Duration duration;
    if (!ParseDuration(text, duration)) {
      return MakeValueError(text, "a duration with a unit, such as 250ms, 30s, 5m, 2h or 7d");
    }
    if (duration < min || duration > 3650 * absl::Hours(24)) {
      return MakeRangeError(text, absl::FormatDuration(min), "3650d");
    }
    variable = duration;
    return absl::OkStatus();
  };
  return MakeSingleValue("DURATION", parse, [&variable] { return absl::FormatDuration(variable); });
}

absl::Status ParseCount(const std::string& text, int64_t min, int64_t max, int64_t& count) {
  if (!absl::SimpleAtoi(text, &count))
    return MakeValueError(text, "a whole number in plain digits");
  if (count < min || count > max) return MakeRangeError(text, absl::StrCat(min), absl::StrCat(max));
  return absl::OkStatus();
}

absl::Status ParseSize(const std::string& text, int64_t min, int64_t max, int64_t& bytes) {
  const std::string digits = text.substr(0, text.find_first_not_of("0123456789."));
  std::string name(absl::StripAsciiWhitespace(text.substr(digits.size())));
  // Kubernetes quantities omit the B.
  if (!absl::EndsWithIgnoreCase(name, "B")) name += 'B';
  const auto unit = std::ranges::find_if(
      kUnits, [&](const Unit& candidate) { return absl::EqualsIgnoreCase(candidate.name, name); });
  double number = 0;
  if (unit == kUnits.end() || !absl::SimpleAtod(digits, &number)) {
    return MakeValueError(text, "a size, such as 4096, 10MB or 1.5GiB");
  }
  number = std::round(number * static_cast<double>(unit->bytes));
  if (number < static_cast<double>(min) || number > static_cast<double>(max)) {
    return MakeRangeError(text, FormatSize(min), FormatSize(max));
  }
  bytes = static_cast<int64_t>(number);
  return absl::OkStatus();
}

std::string FormatSize(int64_t bytes) {
  const Unit& unit = *std::ranges::find_if(
      kUnits, [bytes](const Unit& candidate) { return bytes % candidate.bytes == 0; });
  return bytes == 0 ? "0" : absl::StrCat(bytes / unit.bytes, unit.name);
}

absl::Status ParseChoice(const std::string& text, const Value::Texts& names, size_t& index) {
  const std::string name = absl::StrReplaceAll(absl::AsciiStrToLower(text), {{"-", "_"}});
  index = std::ranges::find(names, name) - names.begin();
  if (index == names.size())
    return MakeValueError(text, absl::StrCat("one of ", absl::StrJoin(names, ", ")));
  return absl::OkStatus();
}

std::string FormatChoices(const Value::Texts& names) { return absl::StrJoin(names, "|"); }

}  // namespace subgate
