// A volume, as RocksDB wants its files.
#pragma once

#include <memory>

#include "server/backends/nats/store/volume.h"

namespace rocksdb {
class FileSystem;
}

namespace subgate::nats::js {

// It has no folders: only the last part of a path counts. What is synced is in JetStream.
std::shared_ptr<rocksdb::FileSystem> NewFileSystem(std::shared_ptr<Volume> volume);

}  // namespace subgate::nats::js
