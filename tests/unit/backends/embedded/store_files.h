// Rearranges and corrupts the files of a closed store.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace subgate::testing {

std::string ReadFile(const std::filesystem::path& path);
void WriteFile(const std::filesystem::path& path, const std::string& contents);
void FlipBit(const std::filesystem::path& path, size_t offset, unsigned bit);
// Does not grow the file.
void ZeroBytes(const std::filesystem::path& path, size_t offset, size_t size);

// Compacts the store with plain RocksDB into table files of about 16 KiB, all in one level. Returns
// the second file of the column family `family_name`, or an empty path. Throws on an error.
std::filesystem::path CompactIntoSmallFiles(const std::filesystem::path& data_directory,
                                            const std::string& family_name);

}  // namespace subgate::testing
