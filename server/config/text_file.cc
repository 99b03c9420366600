#include "server/config/text_file.h"

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "server/config/value.h"
#include "wire/text.h"

namespace subgate {

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  constexpr size_t kMaxBytes = 4 << 20;
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 4096> chunk;
  while (file && text.size() <= kMaxBytes) {
    file.read(chunk.data(), chunk.size());
    text.append(chunk.data(), file.gcount());
  }
  if (text.size() > kMaxBytes || !file.eof()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", wire::Quote(path), ": ",
                     text.size() > kMaxBytes ? "it is larger than " + FormatSize(kMaxBytes)
                                             : std::strerror(errno)));
  }
  // A lone CR is a line break in YAML but not in yaml-cpp, where a comment would then extend past
  // it.
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  return std::string(absl::StripPrefix(text, "\xef\xbb\xbf"));
}

}  // namespace subgate
