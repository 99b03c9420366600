// The data directory: its lock, its format version, its free space, and the errors that name it.
//
//   LOCK      locked by the one server that has the store open
//   FORMAT    "subgate store 1\n", written once db/ exists
//   db/       RocksDB's files, and the sync marker (sync_marker.h)
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/backends/embedded/location.h"

namespace rocksdb {
class FileLock;
class Status;
}  // namespace rocksdb

namespace subgate::embedded {

constexpr int kFormatVersion = 1;

// All errors have the reason STORAGE_FAILED.
class DataDirectory {
 public:
  explicit DataDirectory(Location location);
  ~DataDirectory();
  DataDirectory(const DataDirectory&) = delete;
  DataDirectory& operator=(const DataDirectory&) = delete;

  std::string database_path() const { return path_ + "/db"; }
  const std::shared_ptr<rocksdb::FileSystem>& file_system() const { return file_system_; }
  bool is_remote() const { return is_remote_; }
  // The free space that is reserved for the commits and compactions that release space.
  uint64_t reserved_bytes() const { return reserved_bytes_; }

  // Creates the directory if it is missing, and locks it until destruction.
  absl::Status CreateAndLock();
  // Returns false if FORMAT does not exist. Fails if it is malformed or has a newer version.
  absl::StatusOr<bool> CheckFormatFile() const;
  absl::Status WriteFormatFile() const;

  absl::Status CheckFreeSpace(uint64_t required_bytes) const;
  // Returns the total size of the write-ahead logs. Fails if there is none.
  absl::StatusOr<uint64_t> GetWalBytes() const;

  // Adds the path and a remedy to a failed `status`. `action` completes "cannot ... the store".
  absl::Status ConvertStatus(std::string_view action, const rocksdb::Status& status) const;
  // `remedy` is the alternative to restoring a backup.
  absl::Status MakeDamageError(std::string_view description,
                               std::string_view remedy = "move it away to start empty") const;

 private:
  absl::Status CreateLocalDirectories();
  absl::Status ComputeRemoteReserve();
  // `predicate` completes "the store in PATH ...".
  absl::Status MakeError(std::string_view predicate) const;

  const std::string path_;
  const std::shared_ptr<rocksdb::FileSystem> file_system_;
  const bool is_remote_;
  rocksdb::FileLock* lock_ = nullptr;
  uint64_t reserved_bytes_ = 0;
};

}  // namespace subgate::embedded
