#include "server/config/command_line.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "CLI/App.hpp"
#include "CLI/Config.hpp"
#include "CLI/Formatter.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "server/config/bridge_settings.h"
#include "server/config/memory_defaults.h"
#include "server/config/settings_file.h"
#include "wire/error.h"
#include "wire/spelling.h"
#include "wire/text.h"

namespace subgate {
namespace {

constexpr char kVariablePrefix[] = "SUBGATE_";

std::string GetFlagName(const Field& field) {
  return "--" + absl::StrReplaceAll(field.key, {{"_", "-"}});
}

std::string GetVariableName(const Field& field) {
  return kVariablePrefix + absl::AsciiStrToUpper(field.key);
}

// CLI11 only collects the texts, so that all three sources are read by the same code.
void AddFlag(CLI::App& app, const Field& field) {
  if (field.value.kind == Value::Kind::kSwitch) {
    app.add_flag(GetFlagName(field), field.help);
    return;
  }
  const std::string default_text = absl::StrJoin(field.value.format(), ",");
  app.add_option(GetFlagName(field))
      ->description(default_text.empty() ? field.help
                                         : absl::StrCat(field.help, " [", default_text, "]"))
      ->type_name(field.value.placeholder)
      ->take_all();
}

// An empty variable counts as unset.
Value::Texts ReadVariable(const Field& field) {
  const char* const text = std::getenv(GetVariableName(field).c_str());
  if (text == nullptr || text[0] == '\0') return {};
  if (field.value.kind != Value::Kind::kRepeated) return {text};
  Value::Texts texts = absl::StrSplit(text, ',', absl::SkipWhitespace());
  for (std::string& item : texts) absl::StripAsciiWhitespace(&item);
  return texts;
}

absl::Status ReadFlagOrVariable(const CLI::App& app, const Field& field) {
  std::string source = GetFlagName(field);
  Value::Texts texts = app.get_option(source)->results();
  if (texts.empty()) {
    source = GetVariableName(field);
    texts = ReadVariable(field);
  }
  if (texts.empty()) return absl::OkStatus();
  const absl::Status status = field.value.parse(texts);
  return status.ok() ? status : wire::WithPrefix(source + ": ", status);
}

absl::Status MakeUnknownArgumentError(const CLI::App& app, const std::string& argument) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) flags.push_back(option->get_name());
  const std::string name = argument.substr(0, argument.find('='));
  const std::string nearest = wire::FindNearestName(name, flags);
  return absl::InvalidArgumentError(
      absl::StrCat("unknown argument ", wire::Quote(name), "; ",
                   nearest.empty() ? "see --help" : absl::StrCat("did you mean ", nearest, "?")));
}

// Returns warnings. An unknown SUBGATE_* variable is not an error, because the CLI has its own, and
// Kubernetes defines some for a Service named subgate.
std::vector<std::string> FindMisspelledVariables(const Fields& fields) {
  std::vector<std::string> keys;
  for (const Field& field : fields) keys.push_back(absl::AsciiStrToUpper(field.key));
  std::vector<std::string> warnings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    absl::string_view name = *absl::StrSplit(*entry, '=').begin();
    if (!absl::ConsumePrefix(&name, kVariablePrefix)) continue;
    const std::string key(name);
    if (const std::string nearest = wire::FindNearestName(key, keys);
        !nearest.empty() && nearest != key) {
      warnings.push_back(absl::StrCat("ignoring the variable ", wire::Quote(kVariablePrefix + key),
                                      "; did you mean ", kVariablePrefix, nearest, "?"));
    }
  }
  return warnings;
}

}  // namespace

absl::StatusOr<Invocation> ParseCommandLine(int argc, const char* const* argv) {
  Invocation invocation = {.settings = MakeDefaultSettings()};
  const Schema schema = BindSchema(invocation.settings);
  std::string& path = invocation.config_path;
  const Field config = {"config", BindPath(path), "A YAML file of settings"};
  Fields fields = schema.fields;
  fields.insert(fields.begin(), config);

  CLI::App app("A publish/subscribe gateway that speaks gRPC.", "subgate-server");
  app.footer(
      "Each setting is also a variable (SUBGATE_DATA_DIR) and a key in the file (data_dir).\n"
      "A flag overrides a variable, which overrides the file.");
  app.allow_extras();
  app.set_version_flag("--version", "subgate-server " SUBGATE_VERSION,
                       "Print the version and exit");
  const CLI::Option* const check_config_flag =
      app.add_flag("--check-config")
          ->description("Check the settings, print them as a file, and exit");
  for (const Field& field : fields) AddFlag(app, field);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return Invocation{.output = app.help()};
  } catch (const CLI::CallForVersion& version) {
    return Invocation{.output = absl::StrCat(version.what(), "\n")};
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(error.what());
  }
  if (!app.remaining().empty()) return MakeUnknownArgumentError(app, app.remaining().front());

  ClearMemoryDefaults(invocation.settings);
  absl::Status status = ReadFlagOrVariable(app, config);
  if (!path.empty()) status.Update(ReadSettingsFile(path, schema));
  for (const Field& field : schema.fields) status.Update(ReadFlagOrVariable(app, field));
  ApplyMemoryDefaults(invocation.settings);
  status.Update(CheckSettings(invocation.settings));
  if (status.ok()) status = CheckBridgesRunnable(invocation.settings.bridges);
  if (!status.ok()) return status;

  absl::StatusOr<Secrets> secrets = ReadSecrets(invocation.settings.access);
  if (!secrets.ok()) return secrets.status();
  invocation.secrets = *std::move(secrets);

  invocation.warnings = FindMisspelledVariables(fields);
  if (check_config_flag->count() > 0) invocation.output = FormatSettingsFile(schema);
  return invocation;
}

}  // namespace subgate
