#include "client/cli/input.h"

#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "client/cli/output.h"
#include "client/cli/text.h"

namespace subgate::cli {
namespace {

constexpr char kStandardInput[] = "standard input";

void PromptIfTerminal() {
  if (isatty(STDIN_FILENO) != 0) PrintStatus("Reading standard input; end it with Ctrl-D");
}

}  // namespace

absl::StatusOr<bool> ReadChunk(int descriptor, const char* description, std::string& bytes) {
  std::array<char, size_t{64} << 10> block;
  const ssize_t size = TEMP_FAILURE_RETRY(read(descriptor, block.data(), block.size()));
  if (size < 0) return MakeErrnoError(absl::StrCat("cannot read ", description), errno);
  bytes.append(block.data(), static_cast<size_t>(size));
  if (bytes.size() <= kMaxInputBytes) return size > 0;
  return absl::ResourceExhaustedError(absl::StrCat(description, " contains a message of over ",
                                                   FormatBytes(kMaxInputBytes), "; split it"));
}

absl::StatusOr<std::string> ReadStandardInput() {
  PromptIfTerminal();
  for (std::string bytes;;) {
    const absl::StatusOr<bool> more = ReadChunk(STDIN_FILENO, kStandardInput, bytes);
    if (!more.ok()) return more.status();
    if (!*more) return bytes;
  }
}

absl::Status ForEachInputLine(const std::function<absl::Status(std::string_view)>& visit) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  PromptIfTerminal();
  std::string bytes;
  for (int64_t number = 1;;) {
    const size_t searched = bytes.size();
    const absl::StatusOr<bool> more = ReadChunk(STDIN_FILENO, kStandardInput, bytes);
    if (!more.ok()) return more.status();
    if (!*more) bytes += '\n';
    size_t start = 0;
    for (size_t end = bytes.find('\n', searched); end != std::string::npos;
         start = end + 1, end = bytes.find('\n', start), ++number) {
      std::string_view line = std::string_view(bytes).substr(start, end - start);
      if (number == 1 && line.starts_with(kByteOrderMark)) {
        line.remove_prefix(kByteOrderMark.size());
      }
      if (line.ends_with('\r')) line.remove_suffix(1);
      if (line.empty()) continue;
      if (absl::Status status = visit(line); !status.ok()) return status;
    }
    if (!*more) return absl::OkStatus();
    bytes.erase(0, start);
  }
}

}  // namespace subgate::cli
