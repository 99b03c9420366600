#include "server/backends/embedded/log_recovery.h"

#include <algorithm>
#include <cstdint>
#include <format>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/backends/embedded/log_file.h"
#include "server/util/log.h"
#include "server/util/status_macros.h"

namespace subgate::embedded {
namespace {

class LogRecovery {
 public:
  explicit LogRecovery(const DataDirectory& directory)
      : directory_(directory), file_system_(*directory.file_system()) {}

  absl::StatusOr<SyncMarker> Run() {
    SUBGATE_RETURN_IF_ERROR(ReadMarker());
    SUBGATE_RETURN_IF_ERROR(VerifyManifest());
    SUBGATE_RETURN_IF_ERROR(VerifyWals());
    for (const auto& [name, summary] : unsynced_logs_) {
      SUBGATE_RETURN_IF_ERROR(TruncateAndSync(GetPath(name), summary));
    }
    return marker_;
  }

 private:
  std::string GetPath(const std::string& name) const {
    return directory_.database_path() + "/" + name;
  }

  // Leaves `marker_` at zero if the file is absent, as in a store of release 0.1.0, or malformed.
  absl::Status ReadMarker() {
    const std::string path = GetPath(kSyncMarkerName);
    std::string encoded;
    const rocksdb::Status status = rocksdb::ReadFileToString(&file_system_, path, &encoded);
    if (status.IsPathNotFound()) return absl::OkStatus();
    SUBGATE_RETURN_IF_ERROR(directory_.ConvertStatus("open", status));
    if (const std::optional<SyncMarker> marker = SyncMarker::Decode(encoded)) {
      marker_ = *marker;
    } else {
      Log(LogLevel::kWarning, path, " is damaged and will be rebuilt; it holds no messages");
    }
    return absl::OkStatus();
  }

  absl::Status VerifyManifest() {
    std::string name;
    SUBGATE_RETURN_IF_ERROR(directory_.ConvertStatus(
        "open", rocksdb::ReadFileToString(&file_system_, GetPath("CURRENT"), &name)));
    const bool has_newline = name.ends_with('\n');
    if (has_newline) name.pop_back();
    const std::optional<uint64_t> number = ParseManifestNumber(name);
    if (!has_newline || !number || !name.starts_with("MANIFEST-")) {
      return directory_.MakeDamageError("db/CURRENT does not hold the name of a MANIFEST file");
    }
    LogFileSummary summary;
    const rocksdb::Status status = ScanLogFile(file_system_, GetPath(name), summary);
    if (status.IsPathNotFound()) {
      return directory_.MakeDamageError(
          std::format("db/CURRENT names db/{}, which is missing", name));
    }
    SUBGATE_RETURN_IF_ERROR(directory_.ConvertStatus("open", status));

    if (*number == marker_.manifest_number) {
      if (summary.valid_bytes < marker_.manifest_synced_bytes) return MakeLogError(name, summary);
      if (summary.size_bytes > marker_.manifest_synced_bytes) {
        unsynced_logs_.emplace_back(name, summary);
      }
      return absl::OkStatus();
    }
    // Each open creates a MANIFEST, so a release that does not update the marker has run since.
    if (*number > marker_.manifest_number) marker_ = {};
    // The synced size is unknown, and dropping a synced edit would delete live table files. RocksDB
    // accepts a truncated last record and rejects any other.
    return summary.has_records_after_damage ? MakeLogError(name, summary) : absl::OkStatus();
  }

  absl::Status VerifyWals() {
    std::vector<std::string> names;
    SUBGATE_RETURN_IF_ERROR(directory_.ConvertStatus(
        "open", file_system_.GetChildren(directory_.database_path(), {}, &names, nullptr)));
    std::erase_if(names, [](const std::string& name) { return !ParseWalNumber(name); });
    std::ranges::sort(names, std::greater(), ParseWalNumber);
    const std::string marked_name = FormatWalName(marker_.wal_number);
    if (marker_.wal_synced_bytes > 0 && !std::ranges::contains(names, marked_name)) {
      return directory_.MakeDamageError(
          std::format("the write-ahead log db/{} is missing", marked_name));
    }

    bool newer_wal_has_records = false;
    for (const std::string& name : names) {
      LogFileSummary summary;
      SUBGATE_RETURN_IF_ERROR(
          directory_.ConvertStatus("open", ScanLogFile(file_system_, GetPath(name), summary)));
      uint64_t synced_bytes = name == marked_name ? marker_.wal_synced_bytes : 0;
      // Each record is synced before the next is written, whatever the marker says.
      if (newer_wal_has_records || summary.has_records_after_damage) {
        synced_bytes = std::max(synced_bytes, summary.size_bytes);
      }
      if (summary.valid_bytes < synced_bytes) {
        // Table files may hold later commits of an older WAL, so only the newest can be truncated.
        return MakeLogError(name, summary, /*can_truncate=*/name == names.front());
      }
      if (summary.size_bytes > synced_bytes) unsynced_logs_.emplace_back(name, summary);
      if (summary.valid_bytes > 0) newer_wal_has_records = true;
    }
    return absl::OkStatus();
  }

  absl::Status MakeLogError(const std::string& name, const LogFileSummary& summary,
                            bool can_truncate = false) const {
    const std::string description = std::format(
        "the synced record at offset {} of db/{} is corrupt or missing", summary.valid_bytes, name);
    if (!can_truncate) return directory_.MakeDamageError(description);
    return directory_.MakeDamageError(
        description,
        std::format("truncate db/{} to {} bytes and delete db/{} to discard the commits from that "
                    "offset on",
                    name, summary.valid_bytes, kSyncMarkerName));
  }

  absl::Status TruncateAndSync(const std::string& path, const LogFileSummary& summary) const {
    std::unique_ptr<rocksdb::FSWritableFile> file;
    rocksdb::Status status = file_system_.ReopenWritableFile(path, {}, &file, nullptr);
    if (status.ok()) status = file->Truncate(summary.valid_bytes, {}, nullptr);
    if (status.ok()) status = file->Sync({}, nullptr);
    if (status.ok()) status = file->Close({}, nullptr);
    if (status.ok() && summary.valid_bytes < summary.size_bytes) {
      Log(LogLevel::kWarning, "discarded the last ", summary.size_bytes - summary.valid_bytes,
          " bytes of ", path, ": an incomplete record with no recorded sync");
    }
    return directory_.ConvertStatus("open", status);
  }

  const DataDirectory& directory_;
  rocksdb::FileSystem& file_system_;
  SyncMarker marker_;
  // The logs that are longer than the part that is known to be synced, by name.
  std::vector<std::pair<std::string, LogFileSummary>> unsynced_logs_;
};

}  // namespace

absl::StatusOr<SyncMarker> RecoverLogFiles(const DataDirectory& directory) {
  return LogRecovery(directory).Run();
}

}  // namespace subgate::embedded
