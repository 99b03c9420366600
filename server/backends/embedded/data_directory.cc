#include "server/backends/embedded/data_directory.h"

#include <algorithm>
#include <filesystem>
#include <format>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "rocksdb/file_system.h"
#include "server/backends/embedded/log_file.h"
#include "server/util/status_macros.h"
#include "wire/error.h"

namespace subgate::embedded {
namespace {

constexpr char kFormatPrefix[] = "subgate store ";

uint64_t ComputeReservedBytes(uint64_t capacity_bytes) {
  return std::min(uint64_t{256} << 20, capacity_bytes / 8);
}

}  // namespace

DataDirectory::DataDirectory(Location location)
    : path_(std::move(location.path)),
      file_system_(location.file_system != nullptr ? std::move(location.file_system)
                                                   : rocksdb::FileSystem::Default()),
      is_remote_(location.remote) {}

DataDirectory::~DataDirectory() {
  if (lock_ != nullptr) file_system_->UnlockFile(lock_, {}, nullptr).PermitUncheckedError();
}

absl::Status DataDirectory::CreateAndLock() {
  SUBGATE_RETURN_IF_ERROR(is_remote_ ? ComputeRemoteReserve() : CreateLocalDirectories());
  const rocksdb::Status status = file_system_->LockFile(path_ + "/LOCK", {}, &lock_, nullptr);
  // RocksDB has no status code for a lock conflict, only these two messages.
  const std::string message = status.ToString();
  if (message.starts_with("IO error: While lock") || message.starts_with("IO error: lock hold")) {
    return MakeError(
        "is in use by another server; stop that one, or give this one its own --data-dir");
  }
  return ConvertStatus("open", status);
}

absl::Status DataDirectory::CreateLocalDirectories() {
  namespace fs = std::filesystem;
  try {
    // The permissions of db/ keep messages private even if `path_` existed with wider ones.
    for (const std::string& path : {path_, database_path()}) {
      if (fs::create_directories(path)) fs::permissions(path, fs::perms::owner_all);
    }
    reserved_bytes_ = ComputeReservedBytes(fs::space(path_).capacity);
  } catch (const fs::filesystem_error& error) {
    return MakeError(std::format("cannot be created: {}; choose another directory with --data-dir",
                                 error.code().message()));
  }
  return absl::OkStatus();
}

absl::Status DataDirectory::ComputeRemoteReserve() {
  uint64_t capacity_bytes = 0;
  SUBGATE_RETURN_IF_ERROR(
      ConvertStatus("measure", file_system_->GetFreeSpace(path_, {}, &capacity_bytes, nullptr)));
  std::vector<rocksdb::FileAttributes> files;
  file_system_->GetChildrenFileAttributes(database_path(), {}, &files, nullptr)
      .PermitUncheckedError();
  for (const rocksdb::FileAttributes& file : files) capacity_bytes += file.size_bytes;
  reserved_bytes_ = ComputeReservedBytes(capacity_bytes);
  return absl::OkStatus();
}

absl::StatusOr<bool> DataDirectory::CheckFormatFile() const {
  const std::string format_path = path_ + "/FORMAT";
  if (file_system_->FileExists(format_path, {}, nullptr).IsNotFound()) return false;
  std::string contents;
  SUBGATE_RETURN_IF_ERROR(
      ConvertStatus("open", rocksdb::ReadFileToString(file_system_.get(), format_path, &contents)));
  absl::string_view version_text = contents;
  int version = 0;
  if (!absl::ConsumePrefix(&version_text, kFormatPrefix) ||
      !absl::SimpleAtoi(version_text, &version) || version < 1) {
    return MakeDamageError("its FORMAT file holds no valid version");
  }
  if (version > kFormatVersion) {
    return MakeError(
        std::format("has the newer format version {} in its FORMAT file, and this server reads "
                    "version {}; run a newer server, or restore the store from a backup",
                    version, kFormatVersion));
  }
  return true;
}

absl::Status DataDirectory::WriteFormatFile() const {
  const std::string temporary_path = path_ + "/FORMAT.new";
  const std::string contents = std::format("{}{}\n", kFormatPrefix, kFormatVersion);
  rocksdb::Status status = rocksdb::WriteStringToFile(file_system_.get(), contents, temporary_path,
                                                      /*should_sync=*/true);
  if (status.ok()) {
    status = file_system_->RenameFile(temporary_path, path_ + "/FORMAT", {}, nullptr);
  }
  std::unique_ptr<rocksdb::FSDirectory> directory;
  if (status.ok()) status = file_system_->NewDirectory(path_, {}, &directory, nullptr);
  if (status.ok()) status = directory->Fsync({}, nullptr);
  return ConvertStatus("create", status);
}

absl::Status DataDirectory::CheckFreeSpace(uint64_t required_bytes) const {
  uint64_t free_bytes = 0;
  SUBGATE_RETURN_IF_ERROR(
      ConvertStatus("measure", file_system_->GetFreeSpace(path_, {}, &free_bytes, nullptr)));
  if (free_bytes >= required_bytes) return absl::OkStatus();
  return MakeError(std::format("{}: {} MiB are free and it needs {} MiB; {}, or clear a backlog",
                               is_remote_ ? "is full" : "is on a full disk", free_bytes >> 20,
                               (required_bytes >> 20) + 1,
                               is_remote_ ? "raise the stream's max_bytes" : "free disk space"));
}

absl::StatusOr<uint64_t> DataDirectory::GetWalBytes() const {
  std::vector<rocksdb::FileAttributes> files;
  SUBGATE_RETURN_IF_ERROR(ConvertStatus(
      "open", file_system_->GetChildrenFileAttributes(database_path(), {}, &files, nullptr)));
  std::erase_if(files, [](const auto& file) { return !ParseWalNumber(file.name); });
  // RocksDB always keeps one, but would treat a missing log as an empty one.
  if (files.empty()) return MakeDamageError("its write-ahead log, db/*.log, is missing");
  uint64_t total_bytes = 0;
  for (const rocksdb::FileAttributes& file : files) total_bytes += file.size_bytes;
  return total_bytes;
}

absl::Status DataDirectory::ConvertStatus(std::string_view action,
                                          const rocksdb::Status& status) const {
  if (status.ok()) return absl::OkStatus();
  if (status.IsCorruption() || status.IsPathNotFound() || status.IsInvalidArgument()) {
    return MakeDamageError(status.ToString());
  }
  std::string message =
      std::format("cannot {} the store in {}: {}", action, path_, status.ToString());
  // The errors of a remote file system already include a remedy.
  if (!is_remote_) {
    message += status.IsNoSpace() ? "; free disk space" : "; check the disk and its permissions";
  }
  return wire::Error(wire::Reason::kStorageFailed, message);
}

absl::Status DataDirectory::MakeDamageError(std::string_view description,
                                            std::string_view remedy) const {
  return MakeError(
      std::format("is damaged: {}; restore it from a backup, or {}", description, remedy));
}

absl::Status DataDirectory::MakeError(std::string_view predicate) const {
  return wire::Error(wire::Reason::kStorageFailed,
                     std::format("the store in {} {}", path_, predicate));
}

}  // namespace subgate::embedded
