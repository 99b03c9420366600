#include "server/broker/foreign_headers.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "wire/text.h"

namespace subgate {

void NormalizeForeignHeaders(std::vector<wire::Header>& headers, std::deque<std::string>& storage) {
  for (auto& [name, value] : headers) {
    if (wire::IsUtf8(value)) continue;
    if (!name.ends_with("-bin")) name = storage.emplace_back(name).append("-bin");
    value = storage.emplace_back(absl::Base64Escape(wire::ToAbsl(value)));
  }
  if (headers.size() < 2) return;
  std::ranges::stable_sort(headers, {}, &wire::Header::first);
  size_t merged_count = 0;
  size_t end = 0;
  for (size_t first = 0; first < headers.size(); first = end) {
    wire::Header header = headers[first];
    std::string* joined = nullptr;
    for (end = first + 1; end < headers.size() && headers[end].first == header.first; ++end) {
      if (joined == nullptr) joined = &storage.emplace_back(header.second);
      header.second = joined->append(", ").append(headers[end].second);
    }
    headers[merged_count] = header;
    ++merged_count;
  }
  headers.resize(merged_count);
}

}  // namespace subgate
