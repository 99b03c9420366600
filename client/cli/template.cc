#include "client/cli/template.h"

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "client/cli/command.h"
#include "client/cli/input.h"
#include "wire/text.h"

namespace subgate::cli {
namespace {

constexpr uint32_t kIdSize = 22;

void AppendRandom(uint32_t min_size, uint32_t max_size, std::string& out) {
  constexpr std::string_view kAlphabet =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  thread_local absl::BitGen random;
  for (uint32_t remaining = absl::Uniform(absl::IntervalClosed, random, min_size, max_size);
       remaining > 0; --remaining) {
    out += kAlphabet[absl::Uniform<size_t>(random, 0, kAlphabet.size())];
  }
}

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view text, bool in_reply) {
  Template parsed;
  for (size_t open = 0; (open = text.find("{{")) != std::string_view::npos;) {
    // In {{{Count}}}, the outer braces are literal.
    while (text.substr(open + 2).starts_with('{')) ++open;
    const size_t close = text.find("}}", open);
    if (close == std::string_view::npos) break;
    Part& part = parsed.parts_.back();
    part.text = text.substr(0, open);
    const std::string_view placeholder = text.substr(open + 2, close - open - 2);
    if (absl::Status status = ParsePlaceholder(placeholder, in_reply, part); !status.ok())
      return status;
    text.remove_prefix(close + 2);
    parsed.parts_.emplace_back();
  }
  parsed.parts_.back().text = text;
  return parsed;
}

absl::Status Template::ParsePlaceholder(std::string_view placeholder, bool in_reply, Part& part) {
  constexpr std::pair<const char*, Kind> kNames[] = {
      {"Count", Kind::kCount},    {"Time", Kind::kTime},         {"TimeStamp", Kind::kTimeStamp},
      {"Unix", Kind::kUnix},      {"UnixNano", Kind::kUnixNano}, {"ID", Kind::kId},
      {"Request", Kind::kRequest}};
  const std::vector<std::string> tokens =
      absl::StrSplit(wire::ToAbsl(placeholder), ' ', absl::SkipEmpty());
  if (!tokens.empty() && tokens.front() == "Random") {
    part.kind = Kind::kRandom;
    if (tokens.size() == 3 && absl::SimpleAtoi(tokens[1], &part.min_size) &&
        absl::SimpleAtoi(tokens[2], &part.max_size) && part.min_size <= part.max_size &&
        part.max_size <= kMaxInputBytes) {
      return absl::OkStatus();
    }
    return MakeUsageError(
        absl::StrCat("{{Random MIN MAX}} requires MIN <= MAX <= ", kMaxInputBytes));
  }
  for (const auto& [name, kind] : kNames) {
    if (tokens.size() == 1 && tokens.front() == name && (kind != Kind::kRequest || in_reply)) {
      part.kind = kind;
      return absl::OkStatus();
    }
  }
  return MakeUsageError(
      absl::StrCat("unknown placeholder ", wire::Quote(placeholder),
                   "; use Count, Time, TimeStamp, Unix, UnixNano, ID, Random MIN MAX",
                   in_reply ? " or Request" : ", or send the text unchanged on standard input"));
}

std::string_view Template::Expand(int64_t count, std::string_view request) {
  if (parts_.size() == 1) return parts_.front().text;
  expanded_.clear();
  for (const Part& part : parts_) {
    expanded_ += part.text;
    AppendPlaceholder(part, count, request);
  }
  return expanded_;
}

void Template::AppendPlaceholder(const Part& part, int64_t count, std::string_view request) {
  const auto format_now = [](const char* format) {
    static const absl::TimeZone zone = absl::LocalTimeZone();
    return absl::FormatTime(format, absl::Now(), zone);
  };
  switch (part.kind) {
    case Kind::kNone:
      return;
    case Kind::kCount:
      return absl::StrAppend(&expanded_, count);
    case Kind::kTime:
      return absl::StrAppend(&expanded_, format_now("%-I:%M%p"));
    case Kind::kTimeStamp:
      return absl::StrAppend(&expanded_, format_now(absl::RFC3339_sec));
    case Kind::kUnix:
      return absl::StrAppend(&expanded_, absl::ToUnixSeconds(absl::Now()));
    case Kind::kUnixNano:
      return absl::StrAppend(&expanded_, absl::ToUnixNanos(absl::Now()));
    case Kind::kId:
      return AppendRandom(kIdSize, kIdSize, expanded_);
    case Kind::kRandom:
      return AppendRandom(part.min_size, part.max_size, expanded_);
    case Kind::kRequest:
      return absl::StrAppend(&expanded_, wire::ToAbsl(request));
  }
}

}  // namespace subgate::cli
