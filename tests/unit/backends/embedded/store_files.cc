#include "tests/unit/backends/embedded/store_files.h"

#include <algorithm>
#include <fstream>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

#include "rocksdb/db.h"

namespace subgate::testing {

std::string ReadFile(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

void WriteFile(const std::filesystem::path& path, const std::string& contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

void FlipBit(const std::filesystem::path& path, size_t offset, unsigned bit) {
  std::string contents = ReadFile(path);
  contents.at(offset) = static_cast<char>(contents.at(offset) ^ (1 << bit));
  WriteFile(path, contents);
}

void ZeroBytes(const std::filesystem::path& path, size_t offset, size_t size) {
  std::string contents = ReadFile(path);
  std::fill_n(&contents.at(offset), std::min(size, contents.size() - offset), '\0');
  WriteFile(path, contents);
}

std::filesystem::path CompactIntoSmallFiles(const std::filesystem::path& data_directory,
                                            const std::string& family_name) {
  rocksdb::Options options;
  options.compression = rocksdb::kNoCompression;
  options.target_file_size_base = 16 << 10;
  std::vector<rocksdb::ColumnFamilyHandle*> handles;
  std::conditional_t<ROCKSDB_MAJOR >= 11, std::unique_ptr<rocksdb::DB>, rocksdb::DB*> opened = {};
  rocksdb::Status status = rocksdb::DB::Open(
      options, data_directory / "db",
      {{"default", options}, {"blocks", options}, {"receipts", options}}, &handles, &opened);
  const std::unique_ptr<rocksdb::DB> db(std::exchange(opened, nullptr));
  rocksdb::CompactRangeOptions compaction;
  compaction.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForce;
  std::filesystem::path second_file;
  for (rocksdb::ColumnFamilyHandle* handle : handles) {
    if (status.ok()) status = db->CompactRange(compaction, handle, nullptr, nullptr);
    rocksdb::ColumnFamilyMetaData metadata;
    db->GetColumnFamilyMetaData(handle, &metadata);
    for (const rocksdb::LevelMetaData& level : metadata.levels) {
      if (metadata.name != family_name || level.files.size() < 2) continue;
      second_file = level.files[1].db_path + level.files[1].name;
    }
    db->DestroyColumnFamilyHandle(handle).PermitUncheckedError();
  }
  if (!status.ok()) throw std::runtime_error(status.ToString());
  return second_file;
}

}  // namespace subgate::testing
