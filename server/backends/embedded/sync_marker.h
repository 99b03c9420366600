// The file db/SYNCED, which records how much of the newest write-ahead log (WAL) and MANIFEST has
// been synced. A log alone cannot show whether its last record was torn before its sync or damaged
// after it.
//
// The marker is overwritten in place after each sync of a log, so it never claims more than is on
// the disk. After a WAL sync the marker itself is not synced: it is exact after a process crash,
// and a lower bound after power loss.
//
//   file = the fields of SyncMarker, zeros up to 40 bytes, their CRC-32C as 8 hexadecimal digits
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "rocksdb/file_system.h"

namespace subgate::embedded {

constexpr char kSyncMarkerName[] = "SYNCED";

struct SyncMarker {
  // Returns nullopt if `encoded` is malformed.
  static std::optional<SyncMarker> Decode(std::string_view encoded);
  std::string Encode() const;

  uint64_t wal_number = 0;
  uint64_t wal_synced_bytes = 0;  // If it is 0, the WAL need not exist.
  uint64_t manifest_number = 0;
  uint64_t manifest_synced_bytes = 0;

  static void Fields(auto& marker, auto& code) {
    code(marker.wal_number, marker.wal_synced_bytes, marker.manifest_number,
         marker.manifest_synced_bytes);
  }
};

// Writes `marker` to `database_path`, and sets `result` to a wrapper of `base` that updates the
// marker whenever RocksDB syncs or deletes a log.
rocksdb::IOStatus CreateSyncTrackingFileSystem(const std::shared_ptr<rocksdb::FileSystem>& base,
                                               const std::string& database_path,
                                               const SyncMarker& marker,
                                               std::shared_ptr<rocksdb::FileSystem>& result);

}  // namespace subgate::embedded
