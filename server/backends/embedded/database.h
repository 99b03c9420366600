// A sorted key-value store with three column families and atomic, synced commits. It is the only
// interface to RocksDB.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/backends/embedded/location.h"

namespace subgate::embedded {

enum class ColumnFamily : uint8_t { kIndex, kBlocks, kDeduplication };

// Writes are staged in memory until Commit(), and reads see only committed rows. A read returns
// every committed row or an error. Errors have the reason STORAGE_FAILED and name the data
// directory. Not thread-safe.
class Database {
 public:
  // Returns false to stop the scan.
  using Visitor = absl::FunctionRef<bool(std::string_view key, std::string_view value)>;

  // Creates the store if `location` has none. `memory_bytes` bounds the write buffers and the
  // cache.
  static absl::StatusOr<std::unique_ptr<Database>> Open(Location location, size_t memory_bytes);
  virtual ~Database() = default;

  // Returns false if the row does not exist.
  virtual absl::StatusOr<bool> Get(ColumnFamily family, std::string_view key,
                                   std::string& value) = 0;
  // Visits the rows in [begin_key, end_key), in key order. After an error, the visited rows may
  // have gaps.
  virtual absl::Status Scan(ColumnFamily family, std::string_view begin_key,
                            std::string_view end_key, Visitor visit) = 0;

  virtual void Put(ColumnFamily family, std::string_view key, std::string_view value) = 0;
  virtual void Delete(ColumnFamily family, std::string_view key) = 0;
  // Deletes the rows in [begin_key, end_key). `family` must be kDeduplication.
  virtual void DeleteRange(ColumnFamily family, std::string_view begin_key,
                           std::string_view end_key) = 0;
  virtual bool has_staged_changes() const = 0;
  virtual void SetSavePoint() = 0;
  // Discards the changes that were staged since SetSavePoint().
  virtual void RollBackToSavePoint() = 0;

  // Writes the staged changes with one fsync. After a failure they stay staged, and may or may not
  // be on the disk. The caller may then stage more changes before its first call to Reopen(), and
  // must call nothing else until Reopen() has succeeded.
  virtual absl::Status Commit() = 0;
  virtual absl::Status Reopen() = 0;

  // Fails if only the space that is reserved for acks, deletions and compactions is free.
  virtual absl::Status CheckFreeSpace() = 0;
  // Returns the disk space of `family`, including deleted rows that are not yet compacted.
  virtual uint64_t GetSizeBytes(ColumnFamily family) = 0;
  // Records that about `garbage_bytes` in [first_key, last_key] were deleted or overwritten.
  virtual void RecordGarbage(ColumnFamily family, std::string_view first_key,
                             std::string_view last_key, uint64_t garbage_bytes) = 0;
  // Starts a background compaction of the column families with much recorded garbage, unless one is
  // running. RocksDB's own compactions are triggered by size, and deletions are small.
  virtual void CompactGarbage() = 0;

  // Returns the error for a row that is missing or malformed.
  virtual absl::Status MakeDamageError(std::string_view description) const = 0;
};

}  // namespace subgate::embedded
