#include "server/backends/nats/store/file_system.h"

#include <cstring>

#include "rocksdb/file_system.h"

namespace subgate::nats::js {
namespace {

using rocksdb::FileOptions;
using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;
using rocksdb::Slice;
using VolumePtr = std::shared_ptr<Volume>;

IOStatus ToIoStatus(const absl::Status& status) {
  if (status.ok()) return IOStatus::OK();
  const std::string message(status.message());
  if (absl::IsNotFound(status)) return IOStatus::PathNotFound(message);
  return absl::IsResourceExhausted(status) ? IOStatus::NoSpace(message)
                                           : IOStatus::IOError(message);
}

std::string BaseName(const std::string& path) { return path.substr(path.rfind('/') + 1); }

class PageReader final : public rocksdb::FSRandomAccessFile {
 public:
  PageReader(VolumePtr volume, Volume::File file)
      : volume_(std::move(volume)), file_(std::move(file)) {}

  IOStatus Read(uint64_t offset, size_t size, const IOOptions&, Slice* result, char* scratch,
                IODebugContext*) const override {
    // RocksDB opens a log in this way only to see that it can.
    if (file_.page_bytes == 0) return IOStatus::NotSupported("seeking in a log");
    const uint64_t end = std::max(offset, std::min(file_.size, offset + size));
    for (uint64_t at = offset; at < end;) {
      const auto page = volume_->ReadPage(file_, at / file_.page_bytes);
      if (!page.ok()) return ToIoStatus(page.status());
      at += (*page)->copy(scratch + (at - offset), end - at, at % file_.page_bytes);
    }
    *result = {scratch, end - offset};
    return IOStatus::OK();
  }

 private:
  const VolumePtr volume_;
  const Volume::File file_;
};

class LogReader final : public rocksdb::FSSequentialFile {
 public:
  LogReader(VolumePtr volume, Volume::File file)
      : volume_(std::move(volume)), file_(std::move(file)) {}

  IOStatus Read(size_t size, const IOOptions&, Slice* result, char* scratch,
                IODebugContext*) override {
    if (file_.page_bytes != 0) return IOStatus::NotSupported("reading a table as a log");
    size_t filled = 0;
    while (filled < size && (used_ < buffer_.size() || cursor_.offset < file_.size)) {
      if (used_ == buffer_.size()) {
        absl::StatusOr<std::string> next = volume_->ReadLog(file_, cursor_);
        if (!next.ok()) return ToIoStatus(next.status());
        buffer_ = *std::move(next);
        used_ = 0;
      }
      const size_t copied = buffer_.copy(scratch + filled, size - filled, used_);
      filled += copied;
      used_ += copied;
    }
    *result = {scratch, filled};
    return IOStatus::OK();
  }
  IOStatus Skip(uint64_t) override { return IOStatus::NotSupported("skipping in a log"); }

 private:
  const VolumePtr volume_;
  const Volume::File file_;
  Volume::Cursor cursor_;
  std::string buffer_;
  size_t used_ = 0;
};

class PieceWriter final : public rocksdb::FSWritableFile {
 public:
  PieceWriter(VolumePtr volume, Volume::File file)
      : volume_(std::move(volume)), file_(std::move(file)) {}

  using FSWritableFile::Append;
  IOStatus Append(const Slice& data, const IOOptions&, IODebugContext*) override {
    buffer_.append(data.data(), data.size());
    return Drain(/*all=*/false);
  }
  IOStatus Flush(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }
  IOStatus Sync(const IOOptions&, IODebugContext*) override { return Drain(/*all=*/true); }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return Drain(/*all=*/true); }
  uint64_t GetFileSize(const IOOptions&, IODebugContext*) override {
    return offset_ + buffer_.size();
  }

 private:
  IOStatus Drain(bool all) {
    const bool paged = file_.page_bytes != 0;
    const size_t full = paged ? file_.page_bytes : volume_->max_piece_bytes();
    std::string_view rest = buffer_;
    absl::Status status;
    while (rest.size() >= full || (all && offset_ + rest.size() > file_.size)) {
      const std::string_view piece = rest.substr(0, full);
      if (status = volume_->Write(file_, offset_, piece); !status.ok()) break;
      file_.size = offset_ + piece.size();
      // A page that is not full stays, to be written again if more comes.
      if (paged && piece.size() < full) break;
      offset_ += piece.size();
      rest.remove_prefix(piece.size());
    }
    buffer_.erase(0, buffer_.size() - rest.size());
    return ToIoStatus(status);
  }

  const VolumePtr volume_;
  Volume::File file_;
  uint64_t offset_ = 0;  // Of the buffer.
  std::string buffer_;
};

// Each change of the listing is safe by itself.
class SafeDirectory final : public rocksdb::FSDirectory {
  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }
};

class VolumeFileSystem final : public rocksdb::FileSystem {
 public:
  explicit VolumeFileSystem(VolumePtr volume) : volume_(std::move(volume)) {}

  const char* Name() const override { return "JetStream"; }

  IOStatus NewSequentialFile(const std::string& path, const FileOptions&,
                             std::unique_ptr<rocksdb::FSSequentialFile>* result,
                             IODebugContext*) override {
    return Open<LogReader>(path, *result);
  }
  IOStatus NewRandomAccessFile(const std::string& path, const FileOptions&,
                               std::unique_ptr<rocksdb::FSRandomAccessFile>* result,
                               IODebugContext*) override {
    return Open<PageReader>(path, *result);
  }
  IOStatus NewWritableFile(const std::string& path, const FileOptions&,
                           std::unique_ptr<rocksdb::FSWritableFile>* result,
                           IODebugContext*) override {
    const absl::StatusOr<Volume::File> file =
        volume_->Create(BaseName(path), path.ends_with(".sst"));
    if (file.ok()) *result = std::make_unique<PieceWriter>(volume_, *file);
    return ToIoStatus(file.status());
  }
  IOStatus DeleteFile(const std::string& path, const IOOptions&, IODebugContext*) override {
    return ToIoStatus(volume_->Delete(BaseName(path)));
  }
  IOStatus RenameFile(const std::string& from, const std::string& to, const IOOptions&,
                      IODebugContext*) override {
    return ToIoStatus(volume_->Rename(BaseName(from), BaseName(to)));
  }

  IOStatus FileExists(const std::string& path, const IOOptions&, IODebugContext*) override {
    return volume_->Find(BaseName(path)) ? IOStatus::OK() : IOStatus::NotFound();
  }
  IOStatus GetChildren(const std::string&, const IOOptions&, std::vector<std::string>* names,
                       IODebugContext*) override {
    *names = volume_->Names();
    return IOStatus::OK();
  }
  IOStatus GetFileSize(const std::string& path, const IOOptions&, uint64_t* size,
                       IODebugContext*) override {
    const std::optional<Volume::File> file = volume_->Find(BaseName(path));
    *size = file ? file->size : 0;
    return file ? IOStatus::OK() : IOStatus::PathNotFound(path);
  }
  IOStatus GetFreeSpace(const std::string&, const IOOptions&, uint64_t* free,
                        IODebugContext*) override {
    *free = volume_->FreeBytes();
    return IOStatus::OK();
  }
  IOStatus GetAbsolutePath(const std::string& path, const IOOptions&, std::string* absolute,
                           IODebugContext*) override {
    *absolute = path;
    return IOStatus::OK();
  }

  IOStatus NewDirectory(const std::string&, const IOOptions&,
                        std::unique_ptr<rocksdb::FSDirectory>* result, IODebugContext*) override {
    *result = std::make_unique<SafeDirectory>();
    return IOStatus::OK();
  }
  IOStatus CreateDir(const std::string&, const IOOptions&, IODebugContext*) override {
    return IOStatus::OK();
  }
  IOStatus CreateDirIfMissing(const std::string&, const IOOptions&, IODebugContext*) override {
    return IOStatus::OK();
  }
  // Having the volume is the lock.
  IOStatus LockFile(const std::string&, const IOOptions&, rocksdb::FileLock** lock,
                    IODebugContext*) override {
    *lock = &lock_;
    return IOStatus::OK();
  }
  IOStatus UnlockFile(rocksdb::FileLock*, const IOOptions&, IODebugContext*) override {
    return IOStatus::OK();
  }

  IOStatus DeleteDir(const std::string&, const IOOptions&, IODebugContext*) override {
    return IOStatus::NotSupported("folders");
  }
  IOStatus IsDirectory(const std::string&, const IOOptions&, bool*, IODebugContext*) override {
    return IOStatus::NotSupported("folders");
  }
  IOStatus GetTestDirectory(const IOOptions&, std::string*, IODebugContext*) override {
    return IOStatus::NotSupported("folders");
  }
  IOStatus GetFileModificationTime(const std::string&, const IOOptions&, uint64_t*,
                                   IODebugContext*) override {
    return IOStatus::NotSupported("times of files");
  }

 private:
  template <typename Reader, typename Base>
  IOStatus Open(const std::string& path, std::unique_ptr<Base>& result) {
    std::optional<Volume::File> file = volume_->Find(BaseName(path));
    if (!file) return IOStatus::PathNotFound(path);
    result = std::make_unique<Reader>(volume_, *std::move(file));
    return IOStatus::OK();
  }

  const VolumePtr volume_;
  rocksdb::FileLock lock_;
};

}  // namespace

std::shared_ptr<rocksdb::FileSystem> NewFileSystem(std::shared_ptr<Volume> volume) {
  return std::make_shared<VolumeFileSystem>(std::move(volume));
}

}  // namespace subgate::nats::js
