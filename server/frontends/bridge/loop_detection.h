// Prevents forwarding loops. The Subgate-Bridge header lists the channels and topics that a message
// has passed through, its *hops*, and no bridge sends a message to one of its hops again.
//
//   Subgate-Bridge: GATEWAY/BRIDGE/NAME, GATEWAY/BRIDGE/NAME, ...
#pragma once

#include <string>
#include <string_view>

namespace subgate::bridges {

constexpr std::string_view kHopsHeader = "Subgate-Bridge";
constexpr std::string_view kHopSeparator = ", ";

// `hop` is a result of Bridge::FormatHop(), so it does not contain the separator.
inline bool ContainsHop(std::string_view hops, std::string_view hop) {
  for (size_t end = hops.find(kHopSeparator); end != std::string_view::npos;
       end = hops.find(kHopSeparator)) {
    if (hops.substr(0, end) == hop) return true;
    hops.remove_prefix(end + kHopSeparator.size());
  }
  return hops == hop;
}

// Returns `hops` with `hop` appended, unless it is present. The result may point into `storage`.
inline std::string_view AppendHop(std::string_view hops, std::string_view hop,
                                  std::string& storage) {
  if (hops.empty()) return hop;
  if (ContainsHop(hops, hop)) return hops;
  return storage.assign(hops).append(kHopSeparator).append(hop);
}

}  // namespace subgate::bridges
