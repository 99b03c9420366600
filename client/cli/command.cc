#include "client/cli/command.h"

#include <CLI/CLI.hpp>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "wire/error.h"
#include "wire/spelling.h"
#include "wire/text.h"

namespace subgate::cli {
namespace {

constexpr char kUsageReason[] = "USAGE";
constexpr int kUsageExitCode = 2;

template <typename Number>
std::string ParseNumber(const std::string& text, Number& value) {
  if (absl::SimpleAtoi(text, &value) && value >= 0) return "";
  return wire::Quote(text) + " is not an integer from 0 to " +
         std::to_string(std::numeric_limits<Number>::max());
}

// Returns the arguments in the reverse order that CLI11 expects. CLI11 would parse the subject
// "[a,b]" as a list, so such an argument gets a trailing NUL, which StripListGuard() removes.
std::vector<std::string> PrepareArguments(int argc, char** argv) {
  std::vector<std::string> arguments;
  for (int i = argc - 1; i > 0; --i) {
    std::string& argument = arguments.emplace_back(argv[i]);
    if (argument.starts_with('[') && argument.ends_with(']')) argument += '\0';
  }
  return arguments;
}

std::string StripListGuard(const std::string& text) { return text.substr(0, text.find('\0')); }

// --token overrides SUBGATE_TOKEN_FILE.
void PreferTokenFlag(GlobalOptions& options) {
  const auto is_from_environment = [](const char* variable, const std::string& value) {
    const char* const variable_value = std::getenv(variable);
    return value == (variable_value == nullptr ? "" : variable_value);
  };
  if (!is_from_environment("SUBGATE_TOKEN", options.token) &&
      is_from_environment("SUBGATE_TOKEN_FILE", options.token_file)) {
    options.token_file.clear();
  }
}

void DeclareGlobals(CLI::App& app, GlobalOptions& options) {
  const auto add = [&](const char* names, const char* placeholder, const char* variable,
                       std::string& value, const std::string& help) {
    app.add_option(names, value, help)
        ->type_name(placeholder)
        ->envname(variable)
        ->transform(StripListGuard)
        ->take_last();
  };
  add("-s,--server", "ADDRESS", "SUBGATE_SERVER", options.server,
      "HOST:PORT or unix:PATH; default " + options.server);
  app.add_flag("--json", options.json, "Print one JSON object per line");
  add("--token", "TOKEN", "SUBGATE_TOKEN", options.token, "A bearer token, sent with every call");
  add("--token-file", "FILE", "SUBGATE_TOKEN_FILE", options.token_file,
      "A file that contains the bearer token");
  app.add_flag("--tls", options.use_tls, "Use TLS; implied by the other --tls flags")
      ->envname("SUBGATE_TLS");
  client::TlsOptions& tls = options.tls;
  add("--tls-ca", "FILE", "SUBGATE_TLS_CA", tls.ca_file,
      "CA certificates to trust instead of the system's");
  add("--tls-cert", "FILE", "SUBGATE_CLIENT_CERT", tls.cert_file,
      "The client certificate, for mutual TLS");
  add("--tls-key", "FILE", "SUBGATE_CLIENT_KEY", tls.key_file, "The private key of --tls-cert");
  add("--tls-server-name", "NAME", "SUBGATE_TLS_SERVER_NAME", tls.server_name,
      "The expected name in the gateway's certificate; default: the host of --server");
}

std::string DescribeUnexpectedArgument(const std::string& argument, const CLI::App& command) {
  std::vector<std::string> names;
  for (const CLI::App* subcommand : command.get_subcommands({})) {
    names.push_back(subcommand->get_name());
  }
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  const std::string nearest = wire::FindNearestName(argument.substr(0, argument.find('=')), names);
  return "unexpected argument " + wire::Quote(argument) +
         (nearest.empty() ? "" : " (did you mean " + nearest + "?)");
}

}  // namespace

std::string ParseValue(const std::string& text, std::string& value) {
  value = text;
  return "";
}

std::string ParseValue(const std::string& text, int& value) { return ParseNumber(text, value); }
std::string ParseValue(const std::string& text, int64_t& value) { return ParseNumber(text, value); }

std::string ParseValue(const std::string& text, ByteSize& value) {
  std::string error = wire::Quote(text) + " is not a size such as 512, 64KiB or 4GiB";
  try {
    std::string number = text;
    const CLI::AsSizeValue to_bytes(/*kb_is_1000=*/true);
    to_bytes(number);
    return !text.starts_with('-') && ParseNumber(number, value.bytes).empty() ? "" : error;
  } catch (const CLI::ValidationError&) {
    return error;
  }
}

std::string ParseValue(const std::string& text, absl::Duration& value) {
  int days = 0;
  if (text.ends_with('d') && ParseNumber(text.substr(0, text.size() - 1), days).empty()) {
    value = days * absl::Hours(24);
    return "";
  }
  if (absl::ParseDuration(text, &value) && value >= absl::ZeroDuration()) return "";
  return wire::Quote(text) + " is not a duration such as 250ms, 5s, 1h30m or 7d";
}

absl::Status MakeUsageError(const std::string& message) {
  return wire::WithReason(absl::InvalidArgumentError(message), kUsageReason);
}

Argument Argument::Required() { return Argument(option_->required()); }

Argument Argument::Positive() {
  return Argument(option_->check([](const std::string& text) {
    return text.find_first_of("123456789") == std::string::npos ? "the value must be greater than 0"
                                                                : "";
  }));
}

Argument Argument::OneOf(const std::vector<std::string>& choices) {
  return Argument(option_->check(CLI::IsMember(choices).description("")));
}

Argument Argument::Excludes(Argument other) { return Argument(option_->excludes(other.option_)); }
Argument Argument::Needs(Argument other) { return Argument(option_->needs(other.option_)); }

Command Command::AddSubcommand(const std::string& names, const std::string& help) {
  const std::vector<std::string> list = absl::StrSplit(names, ',');
  CLI::App* const command = app_->require_subcommand(1)->add_subcommand(list.front(), help);
  for (const std::string& alias : std::span(list).subspan(1)) command->alias(alias);
  return {command->require_subcommand(0, 1), selected_action_};
}

Argument Command::AddParsedOption(const std::string& names, const std::string& placeholder,
                                  const std::string& help, bool repeats,
                                  std::function<std::string(const std::string&)> parse) {
  CLI::Option* const option = app_->add_option(names, CLI::callback_t(), help);
  option->type_name(placeholder)->transform(StripListGuard)->check(std::move(parse));
  if (repeats) {
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    if (option->get_positional()) option->expected(1, -1)->allow_extra_args();
  }
  // CLI11 validates only options that have a callback.
  return Argument(option->each([](const std::string&) {}));
}

Argument Command::AddFlag(const std::string& names, bool& value, const std::string& help) {
  return Argument(app_->add_flag(names, value, help));
}

Argument Command::AddFlag(const std::string& names, std::optional<bool>& value,
                          const std::string& help) {
  return Argument(
      app_->add_flag_function(names, [&value](int64_t count) { value = count > 0; }, help));
}

void Command::SetAction(Action action) {
  app_->callback([selected_action = selected_action_, action = std::move(action)] {
    *selected_action = action;
  });
}

int Command::Main(int argc, char** argv, const std::function<void(Command&)>& declare) {
  CLI::App app("Publishes, subscribes and makes requests through a subgate gateway.", "subgate");
  app.fallthrough();
  app.set_version_flag("--version", "subgate " SUBGATE_VERSION);
  app.footer("Every command also accepts --server, --json and credentials: see subgate --help.");
  GlobalOptions options;
  DeclareGlobals(app, options);
  Action selected_action;
  Command root(&app, &selected_action);
  declare(root);
  app.footer("");

  try {
    app.parse(PrepareArguments(argc, argv));
    PreferTokenFlag(options);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::string path = app.get_name();
    const CLI::App* last = &app;
    while (!last->get_subcommands().empty()) {
      last = last->get_subcommands().front();
      path += " " + last->get_name();
    }
    const std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
    PrintStatus(
        "subgate: " +
        (unknown.empty() ? error.what() : DescribeUnexpectedArgument(unknown.front(), *last)) +
        "; see " + path + " --help");
    return kUsageExitCode;
  }

  Session session(std::move(options));
  absl::Status status = selected_action(session);
  status.Update(session.output().Close());
  if (status.ok()) return 0;
  const std::string reason = wire::ReasonOf(status);
  const bool usage = reason == kUsageReason;
  PrintStatus("subgate: " + std::string(status.message()) +
              (usage || reason.empty() ? "" : " [" + reason + "]"));
  return usage ? kUsageExitCode : 1;
}

}  // namespace subgate::cli
