#include "server/frontends/bridge/name_map.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "server/router/patterns.h"
#include "server/util/status_macros.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::bridges {
namespace {

using wire::Quote;

absl::Status MakeIrreversibleError(std::string_view mapped, std::string_view round_trip) {
  return absl::InvalidArgumentError(absl::StrCat("the name maps to ", Quote(mapped),
                                                 ", which maps back to ", Quote(round_trip),
                                                 "; rename it, or use a route for each direction"));
}

}  // namespace

NameTemplate NameTemplate::FromGlob(std::string_view glob) {
  NameTemplate result;
  result.literals_ = absl::StrSplit(wire::ToAbsl(glob), '*');
  return result;
}

NameTemplate NameTemplate::FromPattern(std::string_view pattern) {
  NameTemplate result;
  while (!pattern.empty()) {
    const std::string_view token = PopToken(pattern);
    if (token == "*" || token == ">") {
      result.literals_.emplace_back();
    } else {
      result.literals_.back().append(token);
    }
    if (!pattern.empty()) result.literals_.back() += '.';
  }
  return result;
}

std::optional<std::vector<std::string>> NameTemplate::Match(std::string_view name) const {
  if (!name.starts_with(literals_.front())) return std::nullopt;
  name.remove_prefix(literals_.front().size());
  std::vector<std::string> values;
  for (size_t i = 1; i < literals_.size(); ++i) {
    const std::string& literal = literals_[i];
    const size_t position = i < wildcard_count() ? name.find(literal) : name.rfind(literal);
    if (position == std::string_view::npos) return std::nullopt;
    values.emplace_back(name.substr(0, position));
    name.remove_prefix(position + literal.size());
  }
  if (!name.empty()) return std::nullopt;
  return values;
}

std::string NameTemplate::Substitute(const std::vector<std::string>& values) const {
  std::string name = literals_.front();
  for (size_t i = 0; i < wildcard_count(); ++i) name.append(values[i]).append(literals_[i + 1]);
  return name;
}

absl::StatusOr<std::string> BuildSubject(const std::string& pattern,
                                         const std::vector<std::string>& values) {
  const NameTemplate pattern_template = NameTemplate::FromPattern(pattern);
  std::string subject = pattern_template.Substitute(values);
  SUBGATE_RETURN_IF_ERROR(wire::CheckSubject(subject));
  // If the value of a `*` contains a dot, its later tokens would be matched by the `>`.
  const bool shifted =
      pattern_template.wildcard_count() > 1 && pattern_template.Match(subject) != values;
  if (Covers(pattern, subject) && !shifted) return subject;
  return absl::InvalidArgumentError(absl::StrCat(
      "the name maps to ", Quote(subject),
      wire::IsInbox(subject) ? ", a reply address"
                             : ", but a * in " + Quote(pattern) + " cannot match a dot"));
}

absl::Status NameMap::CheckRoute(const Route& route) {
  const auto make_error = [&](const char* reason) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the channel ", Quote(route.channel), " and the subject ", Quote(route.subject), reason));
  };
  const size_t star_count = NameTemplate::FromGlob(route.channel).wildcard_count();
  const size_t wildcard_count = NameTemplate::FromPattern(route.subject).wildcard_count();
  if (star_count > 0 && route.channel.find_first_of("?[\\") != std::string::npos) {
    return make_error(": of Redis's wildcards, only * can be mapped; remove any ?, [ and \\");
  }
  if (star_count == wildcard_count || (wildcard_count == 0 && !route.is_outbound()) ||
      (star_count == 0 && !route.is_inbound())) {
    return absl::OkStatus();
  }
  return make_error(
      " need the same number of wildcards; only a one-way route may map many names to one");
}

NameMap::NameMap(const Route& route)
    : route_(route),
      channel_template_(NameTemplate::FromGlob(route.channel)),
      subject_template_(NameTemplate::FromPattern(route.subject)) {
  const bool matches_multiple_tokens = route.subject == ">" || route.subject.ends_with(".>");
  if (channel_template_.wildcard_count() == 0 || !matches_multiple_tokens) return;
  const size_t last_star = route.channel.rfind('*');
  const char preceding = last_star == 0 ? ':' : route.channel[last_star - 1];
  const char default_separator =
      absl::ascii_ispunct(preceding) && preceding != '*' ? preceding : ':';
  separator_ = route.separator.empty() ? std::string(1, default_separator) : route.separator;
}

absl::StatusOr<std::string> NameMap::TranslateChannel(std::string_view channel) const {
  std::optional<std::vector<std::string>> values = channel_template_.Match(channel);
  if (!values) return absl::InvalidArgumentError("the channel does not match the route");
  if (!separator_.empty()) absl::StrReplaceAll({{separator_, "."}}, &values->back());
  return BuildSubject(route_.subject, *values);
}

std::string NameMap::TranslateSubject(std::string_view subject) const {
  std::vector<std::string> values = *subject_template_.Match(subject);
  if (!separator_.empty()) absl::StrReplaceAll({{".", separator_}}, &values.back());
  return channel_template_.Substitute(values);
}

absl::StatusOr<std::string> NameMap::MapToSubject(std::string_view channel) const {
  absl::StatusOr<std::string> subject = TranslateChannel(channel);
  if (!subject.ok() || !route_.is_outbound()) return subject;
  const std::string round_trip = TranslateSubject(*subject);
  return round_trip == channel ? subject : MakeIrreversibleError(*subject, round_trip);
}

absl::StatusOr<std::string> NameMap::MapToChannel(std::string_view subject) const {
  std::string channel = TranslateSubject(subject);
  if (!route_.is_inbound()) return channel;
  const std::string round_trip = TranslateChannel(channel).value_or("");
  if (round_trip == subject) return channel;
  return MakeIrreversibleError(channel, round_trip);
}

}  // namespace subgate::bridges
