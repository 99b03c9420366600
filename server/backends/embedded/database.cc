#include "server/backends/embedded/database.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <format>
#include <future>
#include <type_traits>
#include <utility>
#include <vector>

#include "rocksdb/cache.h"
#include "rocksdb/db.h"
#include "rocksdb/file_system.h"
#include "rocksdb/sst_file_reader.h"
#include "rocksdb/table.h"
#include "server/backends/embedded/data_directory.h"
#include "server/backends/embedded/log_recovery.h"
#include "server/backends/embedded/sync_marker.h"
#include "server/util/check.h"
#include "server/util/descriptor_budget.h"
#include "server/util/log.h"
#include "server/util/status_macros.h"

namespace subgate::embedded {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr std::array kColumnFamilies = {ColumnFamily::kIndex, ColumnFamily::kBlocks,
                                        ColumnFamily::kDeduplication};

// Forwards RocksDB's errors to the debug log, so that RocksDB writes no LOG file.
class ErrorLogger final : public rocksdb::Logger {
 public:
  ErrorLogger() : Logger(rocksdb::ERROR_LEVEL) {}
  using Logger::Logv;
  void LogHeader(const char* /*format*/, va_list /*arguments*/) override {}
  void Logv(const char* format, va_list arguments) override {
    std::array<char, 512> line{};
    std::vsnprintf(line.data(), line.size(), format, arguments);
    Log(LogLevel::kDebug, "RocksDB: ", line.data());
  }
};

// RocksDB recovers automatically from only some errors. Reopen() handles all of them in one way.
class AutomaticRecoveryDisabler final : public rocksdb::EventListener {
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status /*error*/,
                            bool* auto_recovery) override {
    *auto_recovery = false;
  }
};

rocksdb::DBOptions MakeDatabaseOptions(rocksdb::Env* env, bool create, bool is_remote) {
  rocksdb::DBOptions options;
  options.env = env;
  options.create_if_missing = create;
  options.create_missing_column_families = create;
  // The default mode would silently drop all records after a damaged one.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  options.track_and_verify_wals_in_manifest = true;
  // Durable delivery pauses while the gateway that takes over a remote store replays its WALs.
  options.max_total_wal_size = (is_remote ? 32 : 128) * kMiB;
  options.max_manifest_file_size = 4 * kMiB;
  options.delete_obsolete_files_period_micros = 0;
  options.allow_fallocate = false;
  options.max_open_files = static_cast<int>(GetDescriptorBudget().store_files);
  options.table_cache_numshardbits = 0;
  options.max_file_opening_threads = 1;
  options.allow_concurrent_memtable_write = false;
  options.avoid_unnecessary_blocking_io = true;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.max_bgerror_resume_count = 0;
  options.listeners.push_back(std::make_shared<AutomaticRecoveryDisabler>());
  options.info_log = std::make_shared<ErrorLogger>();
  return options;
}

// Returns the descriptors in the order of ColumnFamily.
std::vector<rocksdb::ColumnFamilyDescriptor> MakeColumnFamilyDescriptors(size_t memory_bytes) {
  // The cache takes one unit. Each of the three generations of write buffers takes five.
  const size_t unit_bytes = memory_bytes / 16;
  const std::shared_ptr<rocksdb::Cache> cache = rocksdb::NewLRUCache(unit_bytes, 0);
  const auto make_descriptor = [&](const std::string& name, size_t write_buffer_size,
                                   size_t block_size) {
    rocksdb::BlockBasedTableOptions table_options;
    table_options.block_cache = cache;
    table_options.block_size = block_size;
    rocksdb::ColumnFamilyOptions options;
    options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table_options));
    options.write_buffer_size = write_buffer_size;
    options.max_write_buffer_number = 3;
    options.compression = rocksdb::kNoCompression;
    // Keeps the space that a compaction needs below DataDirectory::reserved_bytes().
    options.target_file_size_base = 32 * kMiB;
    options.max_compaction_bytes = 192 * kMiB;
    options.level_compaction_dynamic_level_bytes = true;
    return rocksdb::ColumnFamilyDescriptor(name, options);
  };
  return {make_descriptor(rocksdb::kDefaultColumnFamilyName, unit_bytes, 4 << 10),
          make_descriptor("blocks", 3 * unit_bytes, 16 << 10),
          make_descriptor("receipts", unit_bytes, 64 << 10)};
}

class RocksDatabase final : public Database {
 public:
  RocksDatabase(Location location, size_t memory_bytes)
      : memory_bytes_(memory_bytes), directory_(std::move(location)) {}

  ~RocksDatabase() override {
    // Saves the next start from replaying the WAL, which still has every commit if this fails.
    if (db_ != nullptr) FlushMemtables();
    CloseRocksDb();
  }

  absl::Status OpenOrCreate() {
    SUBGATE_RETURN_IF_ERROR(directory_.CreateAndLock());
    const absl::StatusOr<bool> exists = directory_.CheckFormatFile();
    SUBGATE_RETURN_IF_ERROR(exists.status());
    if (!*exists) return CreateStore();
    SUBGATE_RETURN_IF_ERROR(directory_.GetWalBytes().status());
    SUBGATE_RETURN_IF_ERROR(OpenRocksDb(/*create=*/false));
    return DeleteEmptyWals();
  }

  absl::StatusOr<bool> Get(ColumnFamily family, std::string_view key, std::string& value) override {
    const rocksdb::Status status = db_->Get({}, GetHandle(family), key, &value);
    if (status.ok() || status.IsNotFound()) return status.ok();
    return ConvertStatus("read", status);
  }

  // Before version 8.6, a RocksDB iterator that applies range deletions can drop a read error and
  // skip the rest of the level (facebook/rocksdb#11782). One that ignores them reports the error.
  absl::Status Scan(ColumnFamily family, std::string_view begin_key, std::string_view end_key,
                    Visitor visit) override {
    if (family != ColumnFamily::kDeduplication) {
      return IterateRows(family, begin_key, end_key, /*ignore_range_deletions=*/true, visit);
    }
    // This column family has range deletions, so a second pass looks for read errors.
    std::string scanned_end_key(end_key);
    const auto visit_and_track_end = [&](std::string_view key, std::string_view value) {
      if (visit(key, value)) return true;
      scanned_end_key = key;
      return false;
    };
    SUBGATE_RETURN_IF_ERROR(IterateRows(family, begin_key, end_key,
                                        /*ignore_range_deletions=*/false, visit_and_track_end));
    return IterateRows(family, begin_key, scanned_end_key, /*ignore_range_deletions=*/true,
                       [](std::string_view, std::string_view) { return true; });
  }

  // Staging fails only for a key or value of 4 GiB.
  void Put(ColumnFamily family, std::string_view key, std::string_view value) override {
    SUBGATE_CHECK(staged_.Put(GetHandle(family), key, value).ok());
  }
  void Delete(ColumnFamily family, std::string_view key) override {
    constexpr uint64_t kTypicalRowBytes = 48;
    SUBGATE_CHECK(staged_.Delete(GetHandle(family), key).ok());
    RecordGarbage(family, key, key, kTypicalRowBytes);
  }
  void DeleteRange(ColumnFamily family, std::string_view begin_key,
                   std::string_view end_key) override {
    SUBGATE_CHECK(family == ColumnFamily::kDeduplication);  // Scan() relies on it.
    SUBGATE_CHECK(staged_.DeleteRange(GetHandle(family), begin_key, end_key).ok());
  }
  bool has_staged_changes() const override { return staged_.Count() > 0; }
  void SetSavePoint() override { staged_.SetSavePoint(); }
  void RollBackToSavePoint() override { SUBGATE_CHECK(staged_.RollbackToSavePoint().ok()); }

  absl::Status Commit() override {
    if (has_staged_changes()) {
      rocksdb::WriteOptions options;
      options.sync = true;
      SUBGATE_RETURN_IF_ERROR(ConvertStatus("write to", db_->Write(options, &staged_)));
    }
    // Clear() keeps the buffer, so release an unusually large one.
    if (staged_.GetDataSize() > 16 * kMiB) staged_ = rocksdb::WriteBatch();
    staged_.Clear();
    return absl::OkStatus();
  }

  absl::Status Reopen() override {
    CloseRocksDb();
    // Opening copies the WALs into table files. An attempt that ran out of space would leave
    // partial files that fill the disk.
    const absl::StatusOr<uint64_t> wal_bytes = directory_.GetWalBytes();
    SUBGATE_RETURN_IF_ERROR(wal_bytes.status());
    SUBGATE_RETURN_IF_ERROR(directory_.CheckFreeSpace(*wal_bytes + kMiB));
    return OpenRocksDb(/*create=*/false);
  }

  absl::Status CheckFreeSpace() override {
    uint64_t memtable_bytes = 0;
    db_->GetAggregatedIntProperty(rocksdb::DB::Properties::kCurSizeAllMemTables, &memtable_bytes);
    return directory_.CheckFreeSpace(directory_.reserved_bytes() + memtable_bytes);
  }

  uint64_t GetSizeBytes(ColumnFamily family) override {
    using Properties = rocksdb::DB::Properties;
    uint64_t file_bytes = 0;
    uint64_t memtable_bytes = 0;
    db_->GetIntProperty(GetHandle(family), Properties::kLiveSstFilesSize, &file_bytes);
    db_->GetIntProperty(GetHandle(family), Properties::kCurSizeAllMemTables, &memtable_bytes);
    return file_bytes + memtable_bytes;
  }

  void RecordGarbage(ColumnFamily family, std::string_view first_key, std::string_view last_key,
                     uint64_t garbage_bytes) override {
    GarbageRange& garbage = garbage_[std::to_underlying(family)];
    if (garbage.bytes == 0 || first_key < garbage.first_key) garbage.first_key = first_key;
    if (garbage.bytes == 0 || last_key > garbage.last_key) garbage.last_key = last_key;
    garbage.bytes += garbage_bytes;
  }

  void CompactGarbage() override {
    constexpr uint64_t kMinGarbageBytes = uint64_t{128} << 10;
    if (IsCompacting()) return;
    const bool is_disk_full = !CheckFreeSpace().ok();
    std::vector<std::pair<ColumnFamily, GarbageRange>> ranges;
    for (const ColumnFamily family : kColumnFamilies) {
      GarbageRange& garbage = garbage_[std::to_underlying(family)];
      if (garbage.bytes < kMinGarbageBytes) continue;
      if (!is_disk_full && garbage.bytes < GetSizeBytes(family) / 5) continue;
      ranges.emplace_back(family, std::exchange(garbage, {}));
    }
    if (ranges.empty()) return;
    compaction_ = std::async(std::launch::async, [this, ranges = std::move(ranges)] {
      FlushMemtables();  // A WAL is deleted only once every column family is flushed.
      for (const auto& [family, garbage] : ranges) CompactRange(family, garbage);
    });
  }

  absl::Status MakeDamageError(std::string_view description) const override {
    return directory_.MakeDamageError(description);
  }

 private:
  struct GarbageRange {
    uint64_t bytes = 0;
    std::string first_key;
    std::string last_key;
  };

  rocksdb::ColumnFamilyHandle* GetHandle(ColumnFamily family) const {
    return handles_[std::to_underlying(family)];
  }

  // RocksDB reports a table file's damaged metadata without the file's name, or with the name of
  // the MANIFEST. Finds the file by reproducing the error.
  absl::Status ConvertStatus(std::string_view action, const rocksdb::Status& status) const {
    if (!status.IsCorruption() && !status.IsNotSupported()) {
      return directory_.ConvertStatus(action, status);
    }
    const std::string message = status.ToString();
    std::vector<std::string> names;
    if (!message.contains(".sst")) {
      env_->GetChildren(directory_.database_path(), &names).PermitUncheckedError();
    }
    rocksdb::Options options;
    options.env = env_.get();
    for (const std::string& name : names) {
      if (!name.ends_with(".sst")) continue;
      const rocksdb::Status error =
          rocksdb::SstFileReader(options).Open(directory_.database_path() + "/" + name);
      if (error.getState() != nullptr && message.contains(error.getState())) {
        return MakeDamageError(std::format("{} in db/{}", error.ToString(), name));
      }
    }
    return directory_.ConvertStatus(action, status);
  }

  bool IsCompacting() const {
    return compaction_.valid() &&
           compaction_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  }

  // An interrupted creation leaves an empty database without a FORMAT file.
  absl::Status CreateStore() {
    SUBGATE_RETURN_IF_ERROR(OpenRocksDb(/*create=*/true));
    bool has_rows = false;
    SUBGATE_RETURN_IF_ERROR(Scan(ColumnFamily::kIndex, "", "\xff", [&](auto, auto) {
      has_rows = true;
      return false;
    }));
    return has_rows ? MakeDamageError("its FORMAT file is missing") : directory_.WriteFormatFile();
  }

  // Recovers the logs of a local store, and returns the file system for RocksDB to use.
  absl::StatusOr<std::shared_ptr<rocksdb::FileSystem>> PrepareFileSystem(bool create) const {
    const std::shared_ptr<rocksdb::FileSystem>& base = directory_.file_system();
    if (directory_.is_remote()) return base;
    const std::string path = directory_.database_path();
    absl::StatusOr<SyncMarker> marker = SyncMarker();
    if (!create || base->FileExists(path + "/CURRENT", {}, nullptr).ok()) {
      marker = RecoverLogFiles(directory_);
    }
    SUBGATE_RETURN_IF_ERROR(marker.status());
    std::shared_ptr<rocksdb::FileSystem> file_system;
    SUBGATE_RETURN_IF_ERROR(directory_.ConvertStatus(
        "open", CreateSyncTrackingFileSystem(base, path, *marker, file_system)));
    return file_system;
  }

  absl::Status OpenRocksDb(bool create) {
    const absl::StatusOr<std::shared_ptr<rocksdb::FileSystem>> file_system =
        PrepareFileSystem(create);
    SUBGATE_RETURN_IF_ERROR(file_system.status());
    env_ = rocksdb::NewCompositeEnv(*file_system);
    // The type of DB::Open()'s result parameter depends on RocksDB's version.
    std::conditional_t<ROCKSDB_MAJOR >= 11, std::unique_ptr<rocksdb::DB>, rocksdb::DB*> db = {};
    const rocksdb::Status status = rocksdb::DB::Open(
        MakeDatabaseOptions(env_.get(), create, directory_.is_remote()), directory_.database_path(),
        MakeColumnFamilyDescriptors(memory_bytes_), &handles_, &db);
    db_ = std::unique_ptr<rocksdb::DB>(std::exchange(db, nullptr));
    return ConvertStatus("open", status);
  }

  // RocksDB keeps empty WALs until the next flush. They would hide the loss of the current WAL from
  // DataDirectory::GetWalBytes().
  absl::Status DeleteEmptyWals() {
    Delete(ColumnFamily::kIndex, "");  // An empty memtable is not flushed.
    SUBGATE_RETURN_IF_ERROR(Commit());
    FlushMemtables();
    return absl::OkStatus();
  }

  void CloseRocksDb() {
    if (db_ == nullptr) return;
    db_->DisableManualCompaction();
    compaction_ = {};
    for (rocksdb::ColumnFamilyHandle* handle : std::exchange(handles_, {})) {
      db_->DestroyColumnFamilyHandle(handle).PermitUncheckedError();
    }
    db_.reset();
  }

  absl::Status IterateRows(ColumnFamily family, std::string_view begin_key,
                           std::string_view end_key, bool ignore_range_deletions, Visitor visit) {
    const rocksdb::Slice upper_bound(end_key);
    rocksdb::ReadOptions options;
    options.iterate_upper_bound = &upper_bound;
    options.fill_cache = family == ColumnFamily::kIndex;
    options.ignore_range_deletions = ignore_range_deletions;
    const std::unique_ptr<rocksdb::Iterator> row(db_->NewIterator(options, GetHandle(family)));
    for (row->Seek(begin_key); row->Valid(); row->Next()) {
      if (!visit(row->key().ToStringView(), row->value().ToStringView())) break;
    }
    return ConvertStatus("read", row->status());
  }

  // RocksDB reports a failed flush or compaction as the error of the next commit.
  void FlushMemtables() {
    rocksdb::FlushOptions options;
    options.allow_write_stall = true;
    db_->Flush(options, handles_).PermitUncheckedError();
  }
  void CompactRange(ColumnFamily family, const GarbageRange& garbage) {
    rocksdb::CompactRangeOptions options;
    options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
    const rocksdb::Slice first_key(garbage.first_key);
    const rocksdb::Slice last_key(garbage.last_key);
    db_->CompactRange(options, GetHandle(family), &first_key, &last_key).PermitUncheckedError();
  }

  const size_t memory_bytes_;
  DataDirectory directory_;
  std::unique_ptr<rocksdb::Env> env_;
  std::unique_ptr<rocksdb::DB> db_;
  std::vector<rocksdb::ColumnFamilyHandle*> handles_;  // Indexed by ColumnFamily.
  rocksdb::WriteBatch staged_;
  std::array<GarbageRange, kColumnFamilies.size()> garbage_;
  std::future<void> compaction_;  // Resetting it joins the thread.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Database>> Database::Open(Location location, size_t memory_bytes) {
  auto database = std::make_unique<RocksDatabase>(std::move(location), memory_bytes);
  SUBGATE_RETURN_IF_ERROR(database->OpenOrCreate());
  return database;
}

}  // namespace subgate::embedded
