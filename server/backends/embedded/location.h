// The path and the file system of a store.
#pragma once

#include <memory>
#include <string>

namespace rocksdb {
class FileSystem;
}

namespace subgate::embedded {

struct Location {
  // The data directory. For a remote store, it is only the name that errors use.
  std::string path = {};
  // Null selects the operating system's file system.
  std::shared_ptr<rocksdb::FileSystem> file_system = {};
  // True if `file_system` is emulated on a replicated service. It then has no directories and no
  // in-place writes, and itself detects lost or torn appends.
  bool remote = false;
};

}  // namespace subgate::embedded
