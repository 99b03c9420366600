// Maps the remote server's names, such as Redis channels, to subjects and back.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/frontends/bridge/options.h"

namespace subgate::bridges {

// A name with wildcards, stored as the literals around them. A literal may be empty.
class NameTemplate {
 public:
  // For a Redis glob, in which only `*` is a wildcard.
  static NameTemplate FromGlob(std::string_view glob);
  // For a subject pattern, in which the tokens `*` and `>` are wildcards.
  static NameTemplate FromPattern(std::string_view pattern);

  size_t wildcard_count() const { return literals_.size() - 1; }
  // Returns the text that each wildcard matches in `name`, or nullopt if `name` does not match.
  // Each wildcard but the last matches as little as possible.
  std::optional<std::vector<std::string>> Match(std::string_view name) const;
  // Replaces the wildcards with `values`, which has at least wildcard_count() elements.
  std::string Substitute(const std::vector<std::string>& values) const;

 private:
  std::vector<std::string> literals_ = {""};
};

// Replaces the wildcards of `pattern` with `values`. Fails unless the result is a valid subject
// that `pattern` matches, so it is never a reply address or a system subject.
absl::StatusOr<std::string> BuildSubject(const std::string& pattern,
                                         const std::vector<std::string>& values);

// The mapping between the channels and the subjects of one Redis route.
class NameMap {
 public:
  // Fails if the wildcards of the route's channel and subject are incompatible in its direction.
  static absl::Status CheckRoute(const Route& route);
  // `route` must pass CheckRoute() and outlive the map.
  explicit NameMap(const Route& route);

  const Route& route() const { return route_; }
  bool MatchesChannel(std::string_view channel) const {
    return channel_template_.Match(channel).has_value();
  }

  // The argument must match the route. On a bidirectional route these functions are inverses, and
  // they fail for a name that would not map back to itself.
  absl::StatusOr<std::string> MapToSubject(std::string_view channel) const;
  absl::StatusOr<std::string> MapToChannel(std::string_view subject) const;

 private:
  absl::StatusOr<std::string> TranslateChannel(std::string_view channel) const;
  std::string TranslateSubject(std::string_view subject) const;

  const Route& route_;
  const NameTemplate channel_template_;
  const NameTemplate subject_template_;
  // In a channel, replaces the dots between the tokens that `>` matches. Empty without a `>`.
  std::string separator_;
};

}  // namespace subgate::bridges
