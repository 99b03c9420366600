// The backend that needs no other server: the live router, and durables on the local disk.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/broker/backend_options.h"
#include "server/broker/broker.h"

namespace subgate {

absl::StatusOr<std::unique_ptr<Broker>> OpenEmbeddedBroker(const BackendOptions& options,
                                                           const Environment& environment);

}  // namespace subgate
