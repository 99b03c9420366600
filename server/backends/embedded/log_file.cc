#include "server/backends/embedded/log_file.h"

#include <bit>
#include <charconv>
#include <cstddef>
#include <format>
#include <memory>

#include "server/backends/embedded/checksum.h"

namespace subgate::embedded {
namespace {

constexpr size_t kLogBlockSize = size_t{32} << 10;
constexpr size_t kFragmentHeaderSize = 7;
constexpr size_t kFragmentTypeOffset = 6;

// RocksDB writes other types only with options that Database does not set.
enum class FragmentType : uint8_t { kFull = 1, kFirst = 2, kMiddle = 3, kLast = 4 };

struct FragmentHeader {
  uint32_t masked_checksum;
  size_t fragment_size;  // Includes the header.
  FragmentType type;

  bool starts_record() const { return type == FragmentType::kFull || type == FragmentType::kFirst; }
  bool ends_record() const { return type == FragmentType::kFull || type == FragmentType::kLast; }
};

uint32_t DecodeLittleEndian(std::string_view bytes) {
  uint32_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    value |= uint32_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
  }
  return value;
}

// Returns nullopt if `bytes` is shorter than a header, or the type is unknown.
std::optional<FragmentHeader> ParseFragmentHeader(std::string_view bytes) {
  if (bytes.size() < kFragmentHeaderSize) return std::nullopt;
  const auto type = static_cast<FragmentType>(bytes[kFragmentTypeOffset]);
  if (type < FragmentType::kFull || type > FragmentType::kLast) return std::nullopt;
  return FragmentHeader{
      .masked_checksum = DecodeLittleEndian(bytes.substr(0, 4)),
      .fragment_size = kFragmentHeaderSize + DecodeLittleEndian(bytes.substr(4, 2)),
      .type = type};
}

bool MatchesChecksum(const FragmentHeader& header, std::string_view fragment) {
  constexpr uint32_t kMaskDelta = 0xa282ead8;
  if (fragment.size() < kFragmentHeaderSize) return false;
  const uint32_t checksum = ComputeCrc32c(fragment.substr(kFragmentTypeOffset));
  return std::rotr(checksum, 15) + kMaskDelta == header.masked_checksum;
}

// Returns nullopt unless `bytes` starts with a complete fragment whose checksum matches.
std::optional<FragmentHeader> ParseValidFragment(std::string_view bytes) {
  const std::optional<FragmentHeader> header = ParseFragmentHeader(bytes);
  if (!header || header->fragment_size > bytes.size()) return std::nullopt;
  return MatchesChecksum(*header, bytes.substr(0, header->fragment_size)) ? header : std::nullopt;
}

class LogScanner {
 public:
  const LogFileSummary& summary() const { return summary_; }

  // Every `block` but the file's last has kLogBlockSize bytes.
  void ScanBlock(std::string_view block) {
    summary_.size_bytes += block.size();
    while (block.size() >= kFragmentHeaderSize && !summary_.has_records_after_damage) {
      const std::optional<FragmentHeader> header = ParseValidFragment(block);
      if (!header) {
        found_damage_ = true;
        block.remove_prefix(SkipDamagedFragment(block));
        continue;
      }
      block.remove_prefix(header->fragment_size);
      AddFragment(*header, summary_.size_bytes - block.size());
    }
  }

 private:
  void AddFragment(const FragmentHeader& header, uint64_t end_offset) {
    if (header.starts_record() == is_inside_record_) found_damage_ = true;
    if (found_damage_) {
      if (header.starts_record()) summary_.has_records_after_damage = true;
      return;
    }
    is_inside_record_ = !header.ends_record();
    if (header.ends_record()) summary_.valid_bytes = end_offset;
  }

  // `bytes` extends from a damaged fragment to the end of its block. Returns the offset of the next
  // valid fragment, or bytes.size().
  size_t SkipDamagedFragment(std::string_view bytes) {
    const std::optional<FragmentHeader> header = ParseFragmentHeader(bytes);
    for (size_t offset = 1; offset <= bytes.size(); ++offset) {
      const bool may_be_boundary =
          offset + kFragmentHeaderSize > bytes.size() || ParseValidFragment(bytes.substr(offset));
      if (!may_be_boundary) continue;
      if (header && MatchesChecksum(*header, bytes.substr(0, offset))) {
        summary_.has_records_after_damage = true;
        return offset;
      }
      // A match inside the declared payload is a publisher's data that looks like a fragment.
      if (!header || offset >= header->fragment_size) return offset;
    }
    return bytes.size();
  }

  LogFileSummary summary_;
  bool is_inside_record_ = false;
  bool found_damage_ = false;
};

std::optional<uint64_t> ParseFileNumber(std::string_view path, std::string_view prefix,
                                        std::string_view suffix) {
  std::string_view name = path.substr(path.rfind('/') + 1);
  if (!name.starts_with(prefix) || !name.ends_with(suffix)) return std::nullopt;
  name.remove_prefix(prefix.size());
  name.remove_suffix(suffix.size());
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(name.begin(), name.end(), number);
  if (error != std::errc() || end != name.end()) return std::nullopt;
  return number;
}

}  // namespace

std::optional<uint64_t> ParseWalNumber(std::string_view path) {
  return ParseFileNumber(path, "", ".log");
}

std::optional<uint64_t> ParseManifestNumber(std::string_view path) {
  return ParseFileNumber(path, "MANIFEST-", "");
}

std::string FormatWalName(uint64_t number) { return std::format("{:06}.log", number); }

rocksdb::IOStatus ScanLogFile(rocksdb::FileSystem& file_system, const std::string& path,
                              LogFileSummary& summary) {
  std::unique_ptr<rocksdb::FSSequentialFile> file;
  rocksdb::IOStatus status = file_system.NewSequentialFile(path, {}, &file, nullptr);
  std::string buffer(kLogBlockSize, '\0');
  LogScanner scanner;
  while (status.ok()) {
    rocksdb::Slice block;
    status = file->Read(kLogBlockSize, {}, &block, buffer.data(), nullptr);
    scanner.ScanBlock(block.ToStringView());
    if (block.size() < kLogBlockSize) break;
  }
  summary = scanner.summary();
  return status;
}

}  // namespace subgate::embedded
