#include "server/backends/embedded/checksum.h"

#include <memory>

#include "rocksdb/file_checksum.h"

namespace subgate::embedded {

uint32_t ComputeCrc32c(std::string_view data) {
  const std::unique_ptr<rocksdb::FileChecksumGenerator> generator =
      rocksdb::GetFileChecksumGenCrc32cFactory()->CreateFileChecksumGenerator({});
  generator->Update(data.data(), data.size());
  generator->Finalize();
  uint32_t checksum = 0;
  // GetChecksum() returns four big-endian bytes.
  for (const char byte : generator->GetChecksum()) {
    checksum = checksum << 8 | static_cast<uint8_t>(byte);
  }
  return checksum;
}

}  // namespace subgate::embedded
