// Derives the ids by which the broker deduplicates messages from Redis.
#pragma once

#include <string>
#include <string_view>

#include "server/frontends/bridge/options.h"

namespace subgate::bridges::redis {

// Returns an empty id, which disables deduplication, if `route` does not enable it or the payload
// lacks the route's `id_field`. Only equal payloads on one channel share an id, because the field
// is often a counter that restarts in each process.
std::string ComputeMessageId(const Route& route, std::string_view channel,
                             std::string_view payload);

}  // namespace subgate::bridges::redis
