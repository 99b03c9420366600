// Truncated SHA-256 digests.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace subgate {

// Returns the first `size` bytes (at most 32) of the SHA-256 of the length-prefixed `parts`, in
// hex. Stored names depend on it, so the result must not change.
std::string ComputeHexDigest(std::initializer_list<std::string_view> parts, size_t size);

}  // namespace subgate
