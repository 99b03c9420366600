// CRC-32C, the checksum of RocksDB's log records and of the sync marker.
#pragma once

#include <cstdint>
#include <string_view>

namespace subgate::embedded {

uint32_t ComputeCrc32c(std::string_view data);

}  // namespace subgate::embedded
