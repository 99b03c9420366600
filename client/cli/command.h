// Declares commands and their arguments. It confines CLI11, which compiles slowly, to one file.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cli/session.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace subgate::cli {

// A number of bytes, such as 512, 64KiB or 4GiB.
struct ByteSize {
  int64_t bytes = 0;
};

// Each returns an error message, or empty on success. Negative numbers and durations are errors.
std::string ParseValue(const std::string& text, std::string& value);
std::string ParseValue(const std::string& text, int& value);
std::string ParseValue(const std::string& text, int64_t& value);
std::string ParseValue(const std::string& text, ByteSize& value);
std::string ParseValue(const std::string& text, absl::Duration& value);

template <typename Value>
std::string ParseValue(const std::string& text, std::optional<Value>& value) {
  return ParseValue(text, value.emplace());
}

template <typename Value>
std::string ParseValue(const std::string& text, std::vector<Value>& values) {
  return ParseValue(text, values.emplace_back());
}

// A declared option or positional argument. Its methods add constraints.
class Argument {
 public:
  explicit Argument(CLI::Option* option) : option_(option) {}

  Argument Required();
  Argument Positive();
  Argument OneOf(const std::vector<std::string>& choices);
  Argument Excludes(Argument other);
  Argument Needs(Argument other);

 private:
  CLI::Option* option_;
};

// A command or subcommand. The variables bound to its arguments must outlive its action.
class Command {
 public:
  using Action = std::function<absl::Status(Session&)>;

  Command AddSubcommand(const std::string& names, const std::string& help);

  // `names` has the form "-H,--header", or "SUBJECT" for a positional argument. `placeholder`
  // represents the option's value in the help text. A vector accepts any number of values.
  template <typename Value>
  Argument AddOption(const std::string& names, const std::string& placeholder, Value& value,
                     const std::string& help) {
    constexpr bool kRepeats = requires { value.emplace_back(); };
    return AddParsedOption(names, placeholder, help, kRepeats,
                           [&value](const std::string& text) { return ParseValue(text, value); });
  }
  template <typename Value>
  Argument AddPositional(const std::string& name, Value& value, const std::string& help) {
    return AddOption(name, "", value, help);
  }
  Argument AddFlag(const std::string& names, bool& value, const std::string& help);
  // For names such as "--x,!--no-x". `value` stays unset if neither flag is given.
  Argument AddFlag(const std::string& names, std::optional<bool>& value, const std::string& help);

  // If `action` fails, its error is printed and the exit code is 1, or 2 for a MakeUsageError().
  void SetAction(Action action);

  // Parses the command line, runs the selected command, and returns the exit code.
  static int Main(int argc, char** argv, const std::function<void(Command&)>& declare);

 private:
  Command(CLI::App* app, Action* selected_action) : app_(app), selected_action_(selected_action) {}

  Argument AddParsedOption(const std::string& names, const std::string& placeholder,
                           const std::string& help, bool repeats,
                           std::function<std::string(const std::string&)> parse);

  CLI::App* app_;
  Action* selected_action_;
};

absl::Status MakeUsageError(const std::string& message);

}  // namespace subgate::cli
