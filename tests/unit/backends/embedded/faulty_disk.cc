#include "tests/unit/backends/embedded/faulty_disk.h"

#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <utility>

#include "rocksdb/file_system.h"

namespace subgate::testing {
namespace {

using rocksdb::FileOptions;
using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

class FaultyFileSystem final : public FaultyDisk,
                               public rocksdb::FileSystemWrapper,
                               public std::enable_shared_from_this<FaultyFileSystem> {
 public:
  FaultyFileSystem() : FileSystemWrapper(FileSystem::Default()) {}
  const char* Name() const override { return "FaultyDisk"; }
  std::shared_ptr<FileSystem> file_system() override { return shared_from_this(); }

  void SetFreeBytes(uint64_t free_bytes) override {
    const std::scoped_lock lock(mutex_);
    free_bytes_ = free_bytes;
  }
  void FailSyncs(bool fail) override {
    const std::scoped_lock lock(mutex_);
    fail_syncs_ = fail;
  }
  void BlockSyncs(bool block) override {
    const std::scoped_lock lock(mutex_);
    block_syncs_ = block;
    sync_state_changed_.notify_all();
  }
  void WaitForBlockedSync() override {
    std::unique_lock lock(mutex_);
    sync_state_changed_.wait(lock, [this] { return blocked_sync_count_ > 0; });
  }
  int64_t CountSyncs(std::string_view path_suffix) override {
    const std::scoped_lock lock(mutex_);
    int64_t total = 0;
    for (const auto& [path, sync_count] : sync_counts_) {
      if (path.ends_with(path_suffix)) total += sync_count;
    }
    return total;
  }
  void CutPowerAfter(int operation_count) override {
    const std::scoped_lock lock(mutex_);
    remaining_operations_ = operation_count;
  }

  void RestorePower(uint32_t seed) override {
    const std::scoped_lock lock(mutex_);
    std::mt19937 random(seed);
    for (const auto& [path, contents] : std::exchange(contents_before_overwrite_, {})) {
      if (random() % 2 == 0) std::ofstream(path, std::ios::binary) << contents;
    }
    for (const auto& [path, file] : std::exchange(files_, {})) {
      if (file->is_directory_synced) {
        DropUnsyncedData(path, *file, random);
      } else {
        std::filesystem::remove(path);
      }
    }
    remaining_operations_.reset();
  }

  IOStatus NewWritableFile(const std::string& path, const FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* result,
                           IODebugContext* debug) override {
    return Modify([&] {
      IOStatus status = target()->NewWritableFile(path, options, result, debug);
      if (!status.ok()) return status;
      contents_before_overwrite_.erase(path);
      files_[path] = std::make_shared<FileState>();
      *result = std::make_unique<AppendedFile>(*this, path, std::move(*result));
      return status;
    });
  }

  IOStatus ReopenWritableFile(const std::string& path, const FileOptions& options,
                              std::unique_ptr<rocksdb::FSWritableFile>* result,
                              IODebugContext* debug) override {
    return Modify([&] {
      IOStatus status = target()->ReopenWritableFile(path, options, result, debug);
      if (!status.ok()) return status;
      const uint64_t size = std::filesystem::file_size(path);
      files_.try_emplace(path, std::make_shared<FileState>(size, size, true));
      *result = std::make_unique<AppendedFile>(*this, path, std::move(*result));
      return status;
    });
  }

  IOStatus NewRandomRWFile(const std::string& path, const FileOptions& options,
                           std::unique_ptr<rocksdb::FSRandomRWFile>* result,
                           IODebugContext* debug) override {
    IOStatus status = target()->NewRandomRWFile(path, options, result, debug);
    if (status.ok()) *result = std::make_unique<OverwrittenFile>(*this, path, std::move(*result));
    return status;
  }

  IOStatus NewDirectory(const std::string& path, const IOOptions& /*options*/,
                        std::unique_ptr<rocksdb::FSDirectory>* result,
                        IODebugContext* /*debug*/) override {
    *result = std::make_unique<Directory>(*this, path);
    return IOStatus::OK();
  }

  IOStatus DeleteFile(const std::string& path, const IOOptions& options,
                      IODebugContext* debug) override {
    return Modify([&] {
      files_.erase(path);
      return target()->DeleteFile(path, options, debug);
    });
  }

  // Commits the journal, as a journaling file system may: all directory entries become durable.
  IOStatus RenameFile(const std::string& source, const std::string& destination,
                      const IOOptions& options, IODebugContext* debug) override {
    return Modify([&] {
      files_.erase(destination);
      if (const auto renamed = files_.extract(source)) files_[destination] = renamed.mapped();
      for (const auto& [path, file] : files_) file->is_directory_synced = true;
      return target()->RenameFile(source, destination, options, debug);
    });
  }

  IOStatus GetFreeSpace(const std::string& /*path*/, const IOOptions& /*options*/,
                        uint64_t* free_bytes, IODebugContext* /*debug*/) override {
    const std::scoped_lock lock(mutex_);
    *free_bytes = free_bytes_;
    return IOStatus::OK();
  }

 private:
  struct FileState {
    uint64_t size = 0;
    uint64_t synced_size = 0;
    bool is_directory_synced = false;
  };

  class AppendedFile final : public rocksdb::FSWritableFileOwnerWrapper {
   public:
    AppendedFile(FaultyFileSystem& disk, std::string path, std::unique_ptr<FSWritableFile> file)
        : FSWritableFileOwnerWrapper(std::move(file)),
          disk_(disk),
          path_(std::move(path)),
          state_(disk.files_.at(path_)) {}

    IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                    IODebugContext* debug) override {
      return disk_.Modify([&] {
        const size_t size = std::min<uint64_t>(data.size(), disk_.free_bytes_);
        disk_.free_bytes_ -= size;
        state_->size += size;
        IOStatus status = target()->Append({data.data(), size}, options, debug);
        if (size == data.size()) return status;
        // RocksDB's POSIX file system reports ENOSPC in this way.
        status = IOStatus::NoSpace("While appending to file");
        status.SetRetryable(true);
        return status;
      });
    }
    IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                    const rocksdb::DataVerificationInfo& /*checksum*/,
                    IODebugContext* debug) override {
      return Append(data, options, debug);
    }
    IOStatus Truncate(uint64_t size, const IOOptions& options, IODebugContext* debug) override {
      return disk_.Modify([&] {
        state_->size = size;
        state_->synced_size = std::min(state_->synced_size, size);
        return target()->Truncate(size, options, debug);
      });
    }
    IOStatus Sync(const IOOptions& /*options*/, IODebugContext* /*debug*/) override {
      return disk_.SyncPath(path_, [&] { state_->synced_size = state_->size; });
    }
    IOStatus Fsync(const IOOptions& options, IODebugContext* debug) override {
      return Sync(options, debug);
    }

   private:
    FaultyFileSystem& disk_;
    const std::string path_;
    const std::shared_ptr<FileState> state_;
  };

  class OverwrittenFile final : public rocksdb::FSRandomRWFileOwnerWrapper {
   public:
    OverwrittenFile(FaultyFileSystem& disk, std::string path, std::unique_ptr<FSRandomRWFile> file)
        : FSRandomRWFileOwnerWrapper(std::move(file)), disk_(disk), path_(std::move(path)) {}

    IOStatus Write(uint64_t offset, const rocksdb::Slice& data, const IOOptions& options,
                   IODebugContext* debug) override {
      return disk_.Modify([&] {
        const auto [entry, is_first_write] = disk_.contents_before_overwrite_.try_emplace(path_);
        if (is_first_write) {
          IOStatus status = rocksdb::ReadFileToString(disk_.target(), path_, &entry->second);
          if (!status.ok()) return status;
        }
        return target()->Write(offset, data, options, debug);
      });
    }
    IOStatus Sync(const IOOptions& /*options*/, IODebugContext* /*debug*/) override {
      return disk_.SyncPath(path_, [&] { disk_.contents_before_overwrite_.erase(path_); });
    }

   private:
    FaultyFileSystem& disk_;
    const std::string path_;
  };

  class Directory final : public rocksdb::FSDirectory {
   public:
    Directory(FaultyFileSystem& disk, std::string path) : disk_(disk), path_(std::move(path)) {}
    IOStatus Fsync(const IOOptions& /*options*/, IODebugContext* /*debug*/) override {
      return disk_.SyncPath(path_, [&] {
        for (const auto& [path, file] : disk_.files_) {
          if (std::filesystem::path(path).parent_path() == path_) file->is_directory_synced = true;
        }
      });
    }
    IOStatus Close(const IOOptions& /*options*/, IODebugContext* /*debug*/) override {
      return IOStatus::OK();
    }

   private:
    FaultyFileSystem& disk_;
    const std::string path_;
  };

  static void DropUnsyncedData(const std::string& path, const FileState& file,
                               std::mt19937& random) {
    const uint64_t unsynced_bytes = file.size - file.synced_size;
    const uint64_t surviving_bytes = random() % 2 == 0 ? 0 : random() % (unsynced_bytes + 1);
    std::filesystem::resize_file(path, file.synced_size + surviving_bytes);
    // A torn write: the new size reached the disk, but the last data did not, and reads as zeros.
    if (random() % 2 == 0) std::filesystem::resize_file(path, file.size);
  }

  template <typename Operation>
  IOStatus Modify(const Operation& operation) {
    const std::scoped_lock lock(mutex_);
    if (remaining_operations_ == 0) return IOStatus::IOError("the power is off");
    if (remaining_operations_) --*remaining_operations_;
    return operation();
  }

  void WaitWhileSyncsAreBlocked() {
    std::unique_lock lock(mutex_);
    ++blocked_sync_count_;
    sync_state_changed_.notify_all();
    sync_state_changed_.wait(lock, [this] { return !block_syncs_; });
    --blocked_sync_count_;
  }

  template <typename Effect>
  IOStatus SyncPath(const std::string& path, const Effect& make_durable) {
    WaitWhileSyncsAreBlocked();
    return Modify([&] {
      if (fail_syncs_) return IOStatus::IOError("While fdatasync", "Input/output error");
      ++sync_counts_[path];
      make_durable();
      return IOStatus::OK();
    });
  }

  std::mutex mutex_;  // Guards all members below, and each FileState.
  std::map<std::string, std::shared_ptr<FileState>> files_;
  // The synced contents of the files that have unsynced in-place writes.
  std::map<std::string, std::string> contents_before_overwrite_;
  std::map<std::string, int64_t> sync_counts_;
  uint64_t free_bytes_ = uint64_t{1} << 40;
  bool fail_syncs_ = false;
  bool block_syncs_ = false;
  int blocked_sync_count_ = 0;
  std::condition_variable sync_state_changed_;
  std::optional<int> remaining_operations_;
};

}  // namespace

std::shared_ptr<FaultyDisk> FaultyDisk::Create() { return std::make_shared<FaultyFileSystem>(); }

}  // namespace subgate::testing
