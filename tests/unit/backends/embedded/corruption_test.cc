// Corrupts the files of a Database. Every committed row must be read back, or an error must name
// the damaged file. An unconfirmed tail must never prevent opening.
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <map>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "server/backends/embedded/database.h"
#include "server/util/status_macros.h"
#include "tests/unit/backends/embedded/faulty_disk.h"
#include "tests/unit/backends/embedded/store_files.h"
#include "wire/error.h"

namespace subgate::embedded {
namespace {

namespace fs = std::filesystem;
using testing::CompactIntoSmallFiles;
using testing::FlipBit;
using testing::ReadFile;
using testing::WriteFile;
using testing::ZeroBytes;
using enum ColumnFamily;
using Rows = std::map<std::pair<ColumnFamily, std::string>, std::string>;

constexpr size_t kLogBlockSize = 32 << 10;
constexpr size_t kRecordLengthOffset = 4;  // Within the header of a log record.

MATCHER_P(NamesDamagedFile, path, "") {
  const std::string message(arg.message());
  return wire::HasReason(arg, wire::Reason::kStorageFailed) &&
         message.contains(path.filename().string()) && message.contains("backup");
}

void ThrowIfFailed(const auto& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

class CorruptionTest : public ::testing::Test {
 protected:
  CorruptionTest() { ThrowIfFailed(Open()); }
  ~CorruptionTest() override {
    database_.reset();
    fs::remove_all(root_);
  }

  absl::Status Open() {
    database_.reset();
    disk_ = testing::FaultyDisk::Create();
    auto database = Database::Open({data_directory_, disk_->file_system()}, size_t{32} << 20);
    if (!database.ok()) return database.status();
    database_ = *std::move(database);
    return absl::OkStatus();
  }

  // Leaves the files as SIGKILL does.
  void Kill() {
    disk_->CutPowerAfter(0);
    database_.reset();
  }

  void Put(ColumnFamily family, const std::string& key, const std::string& value) {
    database_->Put(family, key, value);
    expected_rows_[{family, key}] = value;
  }

  // Commits one row at a time. Returns the offset of each commit's record in the write-ahead log.
  std::vector<size_t> CommitRows(int row_count, size_t value_size = 100) {
    std::vector<size_t> record_offsets;
    for (int i = 0; i < row_count; ++i) {
      record_offsets.push_back(fs::file_size(FindNewestFile(".log")));
      Put(kBlocks, std::format("row{:05}", expected_rows_.size()), std::string(value_size, 'x'));
      ThrowIfFailed(database_->Commit());
    }
    return record_offsets;
  }

  // Kills the database after it has written the record of `value`, before the sync. Returns the
  // record's offset.
  size_t KillDuringCommit(const std::string& value) {
    const size_t record_offset = fs::file_size(FindNewestFile(".log"));
    disk_->FailSyncs(true);
    database_->Put(kBlocks, "unconfirmed", value);
    EXPECT_FALSE(database_->Commit().ok());
    Kill();
    EXPECT_GT(fs::file_size(FindNewestFile(".log")), record_offset + value.size());
    return record_offset;
  }

  // Returns the first error of opening and scanning the database. Without an error, expects exactly
  // the committed rows.
  absl::Status OpenAndVerifyRows() {
    SUBGATE_RETURN_IF_ERROR(Open());
    Rows actual_rows;
    for (const ColumnFamily family : {kIndex, kBlocks, kDeduplication}) {
      const auto add_row = [&](std::string_view key, std::string_view value) {
        actual_rows[{family, std::string(key)}] = value;
        return true;
      };
      SUBGATE_RETURN_IF_ERROR(database_->Scan(family, "", "\xff", add_row));
    }
    EXPECT_TRUE(actual_rows == expected_rows_)
        << "read " << actual_rows.size() << " of " << expected_rows_.size() << " rows";
    return absl::OkStatus();
  }

  // Also expects that the first attempt to open leaves the damage in place.
  void ExpectDamageIn(const fs::path& path) {
    EXPECT_THAT(OpenAndVerifyRows(), NamesDamagedFile(path));
    EXPECT_THAT(OpenAndVerifyRows(), NamesDamagedFile(path));
  }

  std::vector<fs::path> FindFiles(const std::string& name_part) const {
    std::vector<fs::path> paths;
    for (const fs::path& path : fs::recursive_directory_iterator(data_directory_)) {
      if (path.filename().string().contains(name_part)) paths.push_back(path);
    }
    std::ranges::sort(paths);
    return paths;
  }
  fs::path FindNewestFile(const std::string& name_part) const {
    const std::vector<fs::path> paths = FindFiles(name_part);
    return paths.at(paths.size() - 1);
  }

  void SaveSnapshot() const {
    fs::copy(data_directory_, root_ / "snapshot", fs::copy_options::recursive);
  }
  void RestoreSnapshot() {
    Kill();
    fs::remove_all(data_directory_);
    fs::copy(root_ / "snapshot", data_directory_, fs::copy_options::recursive);
  }

  // Adds table files of several generations, with a range deletion, to each column family.
  void FillTables() {
    for (int generation = 0; generation < 2; ++generation) {
      for (int i = 0; i < 200; ++i) {
        const std::string key = std::format("{}-{:03}", generation, i);
        for (const ColumnFamily family : {kIndex, kBlocks, kDeduplication}) {
          Put(family, key, std::string(200, 'v'));
        }
      }
      if (generation > 0) {
        database_->DeleteRange(kDeduplication, "0-000", "0-010");
        expected_rows_.erase(expected_rows_.find({kDeduplication, "0-000"}),
                             expected_rows_.find({kDeduplication, "0-010"}));
      }
      ThrowIfFailed(database_->Commit());
      ThrowIfFailed(Open());
    }
  }

  static fs::path CreateTemporaryDirectory() {
    std::string path = ::testing::TempDir() + "subgate-XXXXXX";
    if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("cannot create " + path);
    return path;
  }

  const fs::path root_ = CreateTemporaryDirectory();
  const fs::path data_directory_ = root_ / "data";
  const fs::path marker_path_ = data_directory_ / "db/SYNCED";
  std::shared_ptr<testing::FaultyDisk> disk_;
  std::unique_ptr<Database> database_;
  Rows expected_rows_;
};

TEST_F(CorruptionTest, ReportsEveryFlippedBitInARecordHeader) {
  const std::vector<size_t> record_offsets = CommitRows(20);
  Kill();
  SaveSnapshot();
  const fs::path log = FindNewestFile(".log");
  for (const size_t record_index : {0, 5, 19}) {
    for (unsigned bit = 0; bit < 7 * 8; ++bit) {
      SCOPED_TRACE(std::format("record {}, bit {}", record_index, bit));
      RestoreSnapshot();
      FlipBit(log, record_offsets[record_index] + bit / 8, bit % 8);
      ASSERT_THAT(OpenAndVerifyRows(), NamesDamagedFile(log));
    }
  }
}

TEST_F(CorruptionTest, ReportsZeroedOrTruncatedConfirmedRecords) {
  const std::vector<size_t> record_offsets = CommitRows(20);
  Kill();
  SaveSnapshot();
  const fs::path log = FindNewestFile(".log");
  for (const size_t record_index : {0, 5, 19}) {
    RestoreSnapshot();
    ZeroBytes(log, record_offsets[record_index], 512);
    ExpectDamageIn(log);
    fs::resize_file(log, record_offsets[record_index]);
    ExpectDamageIn(log);
  }
}

// Power loss can leave the marker stale, and release 0.1.0 wrote none.
TEST_F(CorruptionTest, ReportsDamageBeforeTheLastRecordWithoutACurrentMarker) {
  CommitRows(1);
  const std::string stale_marker = ReadFile(marker_path_);
  const std::vector<size_t> record_offsets = CommitRows(20);
  Kill();
  SaveSnapshot();
  const fs::path log = FindNewestFile(".log");
  for (const bool has_marker : {true, false}) {
    for (const bool flips_length : {true, false}) {
      RestoreSnapshot();
      fs::remove(marker_path_);
      if (has_marker) WriteFile(marker_path_, stale_marker);
      if (flips_length) {
        FlipBit(log, record_offsets[5] + kRecordLengthOffset + 1, 6);
      } else {
        ZeroBytes(log, record_offsets[5], 512);
      }
      ExpectDamageIn(log);
    }
  }
}

TEST_F(CorruptionTest, OpensWithATornUnconfirmedRecord) {
  CommitRows(20);
  const size_t record_offset = KillDuringCommit(std::string(3 * kLogBlockSize, 'u'));
  SaveSnapshot();
  const fs::path log = FindNewestFile(".log");
  const size_t log_size = fs::file_size(log);
  for (const size_t offset : {record_offset, record_offset + 3, record_offset + 100, kLogBlockSize,
                              2 * kLogBlockSize + 50, log_size - 1}) {
    SCOPED_TRACE(offset);
    RestoreSnapshot();
    ZeroBytes(log, offset, 512);
    EXPECT_EQ(OpenAndVerifyRows(), absl::OkStatus());
    RestoreSnapshot();
    fs::resize_file(log, offset);
    EXPECT_EQ(OpenAndVerifyRows(), absl::OkStatus());
  }
}

TEST_F(CorruptionTest, OpensWithATornRecordWhosePayloadHoldsValidRecords) {
  CommitRows(20);
  const fs::path log = FindNewestFile(".log");
  KillDuringCommit(ReadFile(log));
  fs::resize_file(log, fs::file_size(log) - 1);
  EXPECT_EQ(OpenAndVerifyRows(), absl::OkStatus());
}

TEST_F(CorruptionTest, OpensWithAnUnsyncedManifestTail) {
  CommitRows(20);
  Kill();
  const fs::path manifest = FindNewestFile("MANIFEST");
  std::string torn_copy = ReadFile(manifest);
  torn_copy[0] ^= 1;
  WriteFile(manifest, ReadFile(manifest) + torn_copy);
  EXPECT_EQ(OpenAndVerifyRows(), absl::OkStatus());
}

TEST_F(CorruptionTest, ReportsAManifestThatLostItsLastRecords) {
  FillTables();
  const fs::path manifest = FindNewestFile("MANIFEST");
  const size_t size_before_flush = fs::file_size(manifest);
  CommitRows(20);
  database_.reset();  // Flushes the rows, and deletes their write-ahead log.
  SaveSnapshot();
  FlipBit(manifest, size_before_flush + kRecordLengthOffset + 1, 6);
  ExpectDamageIn(manifest);
  fs::remove(marker_path_);
  ExpectDamageIn(manifest);
  RestoreSnapshot();
  fs::resize_file(manifest, size_before_flush);
  ExpectDamageIn(manifest);
}

TEST_F(CorruptionTest, ReportsAMissingLogThatAnEmptyLogHides) {
  CommitRows(20);
  Kill();
  const fs::path log = FindNewestFile(".log");
  fs::remove(log);
  WriteFile(data_directory_ / "db/000999.log", "");
  ExpectDamageIn(log);
}

TEST_F(CorruptionTest, TheRepairInTheErrorKeepsTheCommitsBeforeTheDamage) {
  CommitRows(5);
  const Rows rows_before_damage = expected_rows_;
  const size_t damage_offset = CommitRows(15).front();
  Kill();
  const fs::path log = FindNewestFile(".log");
  ZeroBytes(log, damage_offset + 20, 512);
  EXPECT_THAT(std::string(Open().message()),
              ::testing::HasSubstr(std::format("truncate db/{} to {} bytes and delete db/SYNCED",
                                               log.filename().string(), damage_offset)));
  fs::resize_file(log, damage_offset);
  fs::remove(marker_path_);
  expected_rows_ = rows_before_damage;
  EXPECT_EQ(OpenAndVerifyRows(), absl::OkStatus());
}

TEST_F(CorruptionTest, OpensAfterAReleaseThatDoesNotUpdateTheMarker) {
  CommitRows(20);
  Kill();
  CompactIntoSmallFiles(data_directory_, "blocks");
  EXPECT_EQ(OpenAndVerifyRows(), absl::OkStatus());
}

TEST_F(CorruptionTest, ScanReportsDamageAtTheStartOfALaterFileInALevel) {
  FillTables();
  database_.reset();
  SaveSnapshot();
  for (const std::string family_name : {"default", "blocks", "receipts"}) {
    SCOPED_TRACE(family_name);
    RestoreSnapshot();
    const fs::path table = CompactIntoSmallFiles(data_directory_, family_name);
    FlipBit(table, 10, 0);
    ExpectDamageIn(table);
  }
}

TEST_F(CorruptionTest, CompactionDoesNotDropADamagedFile) {
  FillTables();
  database_.reset();
  const fs::path table = CompactIntoSmallFiles(data_directory_, "default");
  FlipBit(table, 10, 0);
  EXPECT_THAT([&] { CompactIntoSmallFiles(data_directory_, "default"); },
              ::testing::ThrowsMessage<std::runtime_error>(::testing::HasSubstr("Corruption")));
  ExpectDamageIn(table);
}

TEST_F(CorruptionTest, EachCommitCostsOneSync) {
  CommitRows(1);
  const int64_t syncs_before = disk_->CountSyncs("");
  CommitRows(100);
  EXPECT_EQ(disk_->CountSyncs("") - syncs_before, 100);
}

// The parameter is a part of the names of the files to corrupt.
class RandomCorruptionTest : public CorruptionTest,
                             public ::testing::WithParamInterface<std::string> {
 protected:
  // Returns a description of the change.
  std::string CorruptFile(const fs::path& path) {
    const size_t file_size = fs::file_size(path);
    // Half of the changes hit the end, which holds a table's metadata or a log's last records.
    const size_t range = random_() % 2 == 0 ? file_size : std::min<size_t>(file_size, 1200);
    const size_t offset = file_size - 1 - random_() % range;
    const size_t size = std::min<size_t>(1 + random_() % 512, file_size - offset);
    switch (random_() % 5) {
      case 0:
        ZeroBytes(path, offset, size);
        return std::format("zeroed {} bytes at {}", size, offset);
      case 1: {
        std::string contents = ReadFile(path);
        std::generate_n(&contents[offset], size, [&] { return static_cast<char>(random_()); });
        WriteFile(path, contents);
        return std::format("randomized {} bytes at {}", size, offset);
      }
      case 2:
        fs::resize_file(path, offset);
        return std::format("truncated at {}", offset);
      default:
        FlipBit(path, offset, random_() % 8);
        return std::format("flipped a bit at {} of {}", offset, file_size);
    }
  }

  std::mt19937 random_{1};
};

TEST_P(RandomCorruptionTest, ReadsEveryRowOrNamesTheFile) {
  FillTables();
  database_.reset();
  CompactIntoSmallFiles(data_directory_, "default");
  ThrowIfFailed(Open());
  FillTables();
  CommitRows(2, kLogBlockSize);
  CommitRows(20);
  Kill();
  SaveSnapshot();
  std::vector<fs::path> paths = FindFiles(GetParam());
  std::erase_if(paths, [](const fs::path& path) { return fs::is_empty(path); });
  ASSERT_FALSE(paths.empty());

  const char* const rounds_setting = std::getenv("CORRUPTION_ROUNDS");
  const int round_count = rounds_setting == nullptr ? 25 : std::stoi(rounds_setting);
  for (int round = 0; round < round_count; ++round) {
    RestoreSnapshot();
    const fs::path& path = paths[random_() % paths.size()];
    SCOPED_TRACE(path.string() + ": " + CorruptFile(path));
    const absl::Status status = OpenAndVerifyRows();
    if (status.ok()) continue;
    EXPECT_THAT(status, NamesDamagedFile(path));
  }
}

INSTANTIATE_TEST_SUITE_P(FileKinds, RandomCorruptionTest,
                         ::testing::Values(".sst", ".log", "MANIFEST", "CURRENT", "FORMAT",
                                           "SYNCED", "IDENTITY", "OPTIONS"),
                         [](const auto& test) {
                           return test.param.substr(test.param.starts_with('.') ? 1 : 0);
                         });

}  // namespace
}  // namespace subgate::embedded
