// Reads ahead of the consumers: backlog rows into the delivery windows, and blocks into the cache.
#pragma once

#include "server/backends/embedded/embedded_storage.h"

namespace subgate::embedded {

// Performs a bounded amount of the scheduled StorageTask::kPrefetch work, in round-robin order. No
// change may be staged. A read error ends the consumers of the durable concerned.
void PrefetchBacklogs(EmbeddedStorage& storage);

}  // namespace subgate::embedded
