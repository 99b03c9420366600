#include "wire/spelling.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"

namespace subgate::wire {
namespace {

// Returns the case-insensitive Levenshtein distance.
size_t ComputeEditDistance(const std::string& from, const std::string& to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char character : from) {
    size_t diagonal = row[0];
    ++row[0];
    for (size_t i = 1; i < row.size(); ++i) {
      const bool differs = absl::ascii_tolower(character) != absl::ascii_tolower(to[i - 1]);
      const size_t distance = std::min({row[i] + 1, row[i - 1] + 1, diagonal + differs});
      diagonal = row[i];
      row[i] = distance;
    }
  }
  return row.back();
}

}  // namespace

std::string FindNearestName(const std::string& name, const std::vector<std::string>& names) {
  std::string nearest;
  size_t min_distance = std::min<size_t>(name.size() / 4 + 2, 5);
  for (const std::string& candidate : names) {
    if (name.size() >= candidate.size() + min_distance) continue;
    if (const size_t distance = ComputeEditDistance(name, candidate); distance < min_distance) {
      min_distance = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

}  // namespace subgate::wire
