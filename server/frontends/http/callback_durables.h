// Manages the durable subscriptions that hold the callbacks' backlogs. Each is named by its
// callback's id. These functions block, so they run on the WorkerPool.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/broker/broker.h"
#include "server/frontends/http/options.h"
#include "server/frontends/http/records.h"

namespace subgate::websub {

// Creates the durable subscription of `record`. If it exists, only its ordering is updated, so
// settings that an admin has changed are kept.
absl::Status EnsureCallbackDurable(Broker& broker, const Options& options,
                                   const CallbackRecord& record);

// Deletes the durable subscription `id`, unless a callback record with that id is stored.
absl::Status DeleteOrphanedDurable(Broker& broker, const Options& options, const std::string& id);

// Returns the names of the callbacks' durable subscriptions. After an error, the list is partial.
std::vector<std::string> ListCallbackDurables(Durables& durables);

}  // namespace subgate::websub
