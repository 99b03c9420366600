#include "server/backends/embedded/sync_marker.h"

#include <atomic>
#include <cstddef>
#include <format>
#include <functional>
#include <utility>

#include "server/backends/embedded/checksum.h"
#include "server/backends/embedded/coding.h"
#include "server/backends/embedded/log_file.h"
#include "server/util/mutex.h"

namespace subgate::embedded {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

// Four varints. The file has a constant size and fits in one sector, so overwriting it is atomic.
constexpr size_t kMarkerFieldBytes = 40;

// Calls `on_synced` with the file's size after each successful sync.
class SyncReportingFile final : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  using Callback = std::function<IOStatus(uint64_t synced_bytes)>;

  SyncReportingFile(std::unique_ptr<FSWritableFile> file, Callback on_synced)
      : FSWritableFileOwnerWrapper(std::move(file)), on_synced_(std::move(on_synced)) {}

  IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                  IODebugContext* debug) override {
    IOStatus status = target()->Append(data, options, debug);
    if (status.ok()) size_bytes_ += data.size();
    return status;
  }
  IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                  const rocksdb::DataVerificationInfo& /*checksum*/,
                  IODebugContext* debug) override {
    return Append(data, options, debug);
  }
  IOStatus Sync(const IOOptions& options, IODebugContext* debug) override {
    const uint64_t size_bytes = size_bytes_;
    const IOStatus status = target()->Sync(options, debug);
    return status.ok() ? on_synced_(size_bytes) : status;
  }
  IOStatus Fsync(const IOOptions& options, IODebugContext* debug) override {
    return Sync(options, debug);
  }

 private:
  const Callback on_synced_;
  std::atomic<uint64_t> size_bytes_ = 0;
};

class SyncTrackingFileSystem final : public rocksdb::FileSystemWrapper {
 public:
  SyncTrackingFileSystem(const std::shared_ptr<FileSystem>& base, const SyncMarker& marker)
      : FileSystemWrapper(base), marker_(marker) {}

  const char* Name() const override { return "SyncTrackingFileSystem"; }

  IOStatus OpenMarker(const std::string& database_path) {
    const std::string path = database_path + "/" + kSyncMarkerName;
    const Lock lock(mutex_);
    const std::string encoded = marker_.Encode();
    std::string stored;
    IOStatus status = rocksdb::ReadFileToString(target(), path, &stored);
    if (!status.ok() || stored != encoded) {
      status = rocksdb::WriteStringToFile(target(), encoded, path, /*should_sync=*/true);
    }
    if (status.ok()) status = target()->NewRandomRWFile(path, {}, &marker_file_, nullptr);
    if (status.ok()) status = target()->NewDirectory(database_path, {}, &directory_, nullptr);
    return status;
  }

  IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* result,
                           IODebugContext* debug) override {
    SyncReportingFile::Callback on_synced;
    if (const std::optional<uint64_t> wal = ParseWalNumber(path)) {
      on_synced = std::bind_front(&SyncTrackingFileSystem::RecordWalSync, this, *wal);
    } else if (const std::optional<uint64_t> manifest = ParseManifestNumber(path)) {
      on_synced = std::bind_front(&SyncTrackingFileSystem::RecordManifestSync, this, *manifest);
    }
    IOStatus status = target()->NewWritableFile(path, options, result, debug);
    if (!status.ok() || !on_synced) return status;
    *result = std::make_unique<SyncReportingFile>(std::move(*result), std::move(on_synced));
    // The marker must not name a file whose directory entry power loss could still remove.
    return directory_->Fsync({}, nullptr);
  }

  IOStatus DeleteFile(const std::string& path, const IOOptions& options,
                      IODebugContext* debug) override {
    if (const std::optional<uint64_t> wal = ParseWalNumber(path)) {
      // The marker on the disk must move past a WAL before that WAL is deleted.
      IOStatus status = RecordWalSync(*wal + 1, 0);
      if (status.ok()) status = marker_file_->Sync({}, nullptr);
      if (!status.ok()) return status;
    }
    return target()->DeleteFile(path, options, debug);
  }

 private:
  IOStatus RecordWalSync(uint64_t number, uint64_t synced_bytes) {
    const Lock lock(mutex_);
    // A flush also syncs and deletes older WALs. The MANIFEST tracks the sizes of those.
    if (std::pair(number, synced_bytes) > std::pair(marker_.wal_number, marker_.wal_synced_bytes)) {
      marker_.wal_number = number;
      marker_.wal_synced_bytes = synced_bytes;
    }
    return marker_file_->Write(0, marker_.Encode(), {}, nullptr);
  }

  IOStatus RecordManifestSync(uint64_t number, uint64_t synced_bytes) {
    {
      const Lock lock(mutex_);
      marker_.manifest_number = number;
      marker_.manifest_synced_bytes = synced_bytes;
      IOStatus status = marker_file_->Write(0, marker_.Encode(), {}, nullptr);
      if (!status.ok()) return status;
    }
    // RocksDB next deletes the files that this edit made obsolete, so a lower bound is not enough.
    return marker_file_->Sync({}, nullptr);
  }

  std::unique_ptr<rocksdb::FSDirectory> directory_;
  std::unique_ptr<rocksdb::FSRandomRWFile> marker_file_;
  // Also held while writing to `marker_file_`, so that an older value never replaces a newer one.
  Mutex mutex_;
  SyncMarker marker_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::optional<SyncMarker> SyncMarker::Decode(std::string_view encoded) {
  SyncMarker marker;
  Decoder decoder(encoded);
  decoder(marker);
  if (marker.Encode() != encoded) return std::nullopt;
  return marker;
}

std::string SyncMarker::Encode() const {
  std::string encoded;
  Encoder encoder(encoded);
  encoder(*this);
  encoded.resize(kMarkerFieldBytes);
  return encoded + std::format("{:08x}", ComputeCrc32c(encoded));
}

IOStatus CreateSyncTrackingFileSystem(const std::shared_ptr<rocksdb::FileSystem>& base,
                                      const std::string& database_path, const SyncMarker& marker,
                                      std::shared_ptr<rocksdb::FileSystem>& result) {
  const auto file_system = std::make_shared<SyncTrackingFileSystem>(base, marker);
  result = file_system;
  return file_system->OpenMarker(database_path);
}

}  // namespace subgate::embedded
