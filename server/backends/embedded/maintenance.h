// The storage thread's background work: it enforces the backlog limits, removes expired rows and
// reclaims disk space.
#pragma once

#include "absl/status/status.h"
#include "server/backends/embedded/embedded_storage.h"

namespace subgate::embedded {

// Drops the oldest messages of the durables that exceed their own limit or the limit of all
// callbacks. No change may be staged.
absl::Status TrimBacklogs(EmbeddedStorage& storage);

// Returns a job that refreshes the durables' oldest publish times, removes expired retained rows
// and compacts sparse blocks. If `reclaim_space` is true, it also trims the deduplication log and
// starts a compaction of the database.
Job::Step MakeMaintenanceStep(EmbeddedStorage& storage, bool reclaim_space);

}  // namespace subgate::embedded
