// Checks the framing of RocksDB's log files: the write-ahead logs (WALs) and the MANIFEST.
//
//   file      = blocks of 32 KiB; a block's last bytes are padding if no header fits in them
//   fragment  = masked CRC-32C of type and payload (4 bytes), length (2), type (1), payload
//   record    = one kFull fragment, or kFirst, kMiddle..., kLast in consecutive blocks
//
// RocksDB's own reader cannot be used to find damage. It treats a corrupt length in the last block
// as the end of the file, and silently skips the rest of a block after a header of zeros.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "rocksdb/file_system.h"

namespace subgate::embedded {

// Each returns the number in the name of a file of its kind, or nullopt for any other `path`.
std::optional<uint64_t> ParseWalNumber(std::string_view path);
std::optional<uint64_t> ParseManifestNumber(std::string_view path);

std::string FormatWalName(uint64_t number);

struct LogFileSummary {
  uint64_t size_bytes = 0;
  // The length of the longest prefix that consists of complete, valid records.
  uint64_t valid_bytes = 0;
  // True if an interrupted write of one record cannot explain the rest of the file: another record
  // starts in it, or a fragment is intact except for its length.
  bool has_records_after_damage = false;
};

rocksdb::IOStatus ScanLogFile(rocksdb::FileSystem& file_system, const std::string& path,
                              LogFileSummary& summary);

}  // namespace subgate::embedded
