#include "server/config/settings_file.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "server/config/text_file.h"
#include "wire/error.h"
#include "wire/spelling.h"
#include "wire/text.h"
#include "yaml-cpp/eventhandler.h"
#include "yaml-cpp/yaml.h"

namespace subgate {
namespace {

// The message is "LINE: " followed by `parts`.
template <typename... Parts>
absl::Status MakeLineError(const YAML::Mark& mark, const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(mark.line + 1, ": ", parts...));
}

absl::Status MakeUnknownKeyError(const YAML::Node& key, const Schema& schema) {
  std::vector<std::string> keys;
  keys.reserve(schema.fields.size() + schema.lists.size());
  for (const Field& field : schema.fields) keys.push_back(field.key);
  for (const List& list : schema.lists) keys.push_back(list.key);
  const std::string nearest = wire::FindNearestName(key.Scalar(), keys);
  return MakeLineError(key.Mark(), "unknown key ", wire::Quote(key.Scalar()),
                       nearest.empty()
                           ? absl::StrCat("; the valid keys are ", absl::StrJoin(keys, ", "))
                           : absl::StrCat("; did you mean ", nearest, "?"));
}

absl::Status ReadField(const YAML::Mark& mark, const YAML::Node& node, const Field& field) {
  const bool repeated = field.value.kind == Value::Kind::kRepeated;
  if (node.IsNull())
    return MakeLineError(mark, field.key, " has no value; set one or remove the key");
  std::vector<YAML::Node> items = {node};
  if (repeated && node.IsSequence()) items = std::vector<YAML::Node>(node.begin(), node.end());
  Value::Texts texts;
  for (const YAML::Node& item : items) {
    if (!item.IsScalar()) {
      return MakeLineError(mark, field.key, " takes ", repeated ? "a list of values" : "one value",
                           "; quote any that has brackets or \": \"");
    }
    texts.push_back(item.Scalar());
  }
  const absl::Status status = field.value.parse(texts);
  return status.ok() ? status : MakeLineError(mark, field.key, ": ", status.message());
}

Schema BindListEntry(const List& list, size_t index) {
  return {list.fields(index), list.lists(index)};
}

absl::Status ReadMapping(const YAML::Node& mapping, const Schema& schema);

absl::Status ReadList(const YAML::Mark& mark, const YAML::Node& node, const List& list) {
  if (!node.IsSequence() && !node.IsNull()) {
    return MakeLineError(mark, list.key, " takes a list; start each entry with \"- \"");
  }
  for (const YAML::Node& entry : node) {
    list.append();
    absl::Status status = ReadMapping(entry, BindListEntry(list, list.size() - 1));
    if (!status.ok()) return status;
    status = list.check_last();
    if (!status.ok()) return MakeLineError(entry.Mark(), status.message());
  }
  return absl::OkStatus();
}

absl::Status ReadMapping(const YAML::Node& mapping, const Schema& schema) {
  if (!mapping.IsMap() && !mapping.IsNull()) {
    return MakeLineError(mapping.Mark(), "expected lines of the form \"key: value\"");
  }
  std::set<std::string> seen;
  for (const auto& pair : mapping) {
    const YAML::Mark mark = pair.first.Mark();
    const std::string key = absl::StrReplaceAll(pair.first.Scalar(), {{"-", "_"}});
    const auto field = std::ranges::find(schema.fields, key, &Field::key);
    const auto list = std::ranges::find(schema.lists, key, &List::key);
    if (!seen.insert(key).second) return MakeLineError(mark, key, " is set twice; remove one");
    absl::Status status = field != schema.fields.end() ? ReadField(mark, pair.second, *field)
                          : list != schema.lists.end() ? ReadList(mark, pair.second, *list)
                                                       : MakeUnknownKeyError(pair.first, schema);
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

// Skips a document and records where it starts.
struct DocumentSkipper final : YAML::EventHandler {
  using Mark = const YAML::Mark&;
  using Text = const std::string&;
  void OnDocumentStart(Mark mark) override { start = mark; }
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}
  YAML::Mark start;
};

absl::Status ReadDocument(const std::string& text, const Schema& schema) {
  try {
    // Load() ignores what follows the first document, and LoadAll() loops forever on a stray comma.
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    DocumentSkipper skipper;
    parser.HandleNextDocument(skipper);
    if (parser.HandleNextDocument(skipper)) {
      return MakeLineError(skipper.start, "a second YAML document starts here; remove any --- ",
                           "and check the indentation");
    }
    return ReadMapping(YAML::Load(text), schema);
  } catch (const YAML::Exception& error) {
    // The line is not shown, because it may contain a secret.
    const bool has_invalid_spaces =
        absl::StrContains(text, '\t') || absl::StrContains(text, "\u00a0");
    return MakeLineError(
        error.mark, "not valid YAML: ", absl::CHexEscape(error.msg),
        has_invalid_spaces ? "; replace the file's tabs and no-break spaces with spaces" : "");
  }
}

void EmitText(const std::string& text, YAML::Emitter& out) {
  // yaml-cpp would write an unescaped CR, which is parsed as a line break.
  if (text.contains('\r')) out << YAML::DoubleQuoted;
  out << text;
}

void EmitMapping(const Schema& schema, YAML::Emitter& out) {
  out << YAML::BeginMap;
  for (const Field& field : schema.fields) {
    const Value::Texts texts = field.value.format();
    if (field.value.kind == Value::Kind::kRepeated) {
      out << field.key << YAML::BeginSeq;
      for (const std::string& text : texts) EmitText(text, out);
      out << YAML::EndSeq;
    } else if (!texts.front().empty()) {
      out << field.key;
      EmitText(texts.front(), out);
    }
  }
  for (const List& list : schema.lists) {
    if (list.size() == 0) continue;
    out << list.key << YAML::BeginSeq;
    for (size_t i = 0; i < list.size(); ++i) EmitMapping(BindListEntry(list, i), out);
    out << YAML::EndSeq;
  }
  out << YAML::EndMap;
}

}  // namespace

absl::Status ReadSettingsFile(const std::string& path, const Schema& schema) {
  const absl::StatusOr<std::string> text = ReadTextFile(path);
  if (!text.ok()) return wire::WithPrefix("--config: ", text.status());
  absl::Status status = ReadDocument(*text, schema);
  return status.ok() ? status
                     : absl::Status(status.code(), absl::StrCat(path, ":", status.message()));
}

std::string FormatSettingsFile(const Schema& schema) {
  YAML::Emitter out;
  EmitMapping(schema, out);
  return absl::StrCat(out.c_str(), "\n");
}

}  // namespace subgate
