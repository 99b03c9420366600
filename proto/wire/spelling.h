// Spelling suggestions for unknown flags, settings and commands.
#pragma once

#include <string>
#include <vector>

namespace subgate::wire {

// Returns the element of `names` with the smallest edit distance to `name`, or empty if all exceed
// a threshold that grows with the length of `name`.
std::string FindNearestName(const std::string& name, const std::vector<std::string>& names);

}  // namespace subgate::wire
