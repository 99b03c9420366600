// A RocksDB file system that injects a full disk, failed syncs and power loss.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace rocksdb {
class FileSystem;
}

namespace subgate::testing {

// Writes real files, but only simulates syncing them. Thread-safe.
class FaultyDisk {
 public:
  static std::shared_ptr<FaultyDisk> Create();
  virtual ~FaultyDisk() = default;

  virtual std::shared_ptr<rocksdb::FileSystem> file_system() = 0;

  // An append that exceeds `free_bytes` is written in part and fails with ENOSPC.
  virtual void SetFreeBytes(uint64_t free_bytes) = 0;
  virtual void FailSyncs(bool fail) = 0;
  // While `block` is true, every sync blocks. WaitForBlockedSync() returns once one does.
  virtual void BlockSyncs(bool block) = 0;
  virtual void WaitForBlockedSync() = 0;
  // Returns the number of successful syncs of the paths that end with `path_suffix`.
  virtual int64_t CountSyncs(std::string_view path_suffix) = 0;

  // Fails every modification after `operation_count` more have succeeded. Without RestorePower(),
  // the files are left as by SIGKILL.
  virtual void CutPowerAfter(int operation_count) = 0;
  // Deletes the files whose directory was not synced. Each other file keeps its synced data and,
  // depending on `seed`, none, a prefix or a corrupt prefix of the rest. No file may be open.
  virtual void RestorePower(uint32_t seed) = 0;
};

}  // namespace subgate::testing
