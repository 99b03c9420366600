// Prepares the write-ahead logs (WALs) and the MANIFEST of a local store for RocksDB's recovery.
#pragma once

#include "absl/status/statusor.h"
#include "server/backends/embedded/data_directory.h"
#include "server/backends/embedded/sync_marker.h"

namespace subgate::embedded {

// If a record that was synced is damaged or missing, fails with an error that names the file, and
// modifies nothing. Otherwise truncates the torn, unsynced tails, and returns the marker that
// describes the logs. The database must be closed.
absl::StatusOr<SyncMarker> RecoverLogFiles(const DataDirectory& directory);

}  // namespace subgate::embedded
