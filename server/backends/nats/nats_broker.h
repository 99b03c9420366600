// The backend for a cluster of gateways. Core NATS carries live messages, and JetStream stores
// durables, message ids and metadata.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "server/backends/nats/options.h"
#include "server/broker/broker.h"

namespace subgate::nats {

// Blocks until the backend is ready. While NATS is unreachable it retries, and polls `is_cancelled`
// several times per second. It fails at once if NATS is too old or rejects the credentials.
absl::StatusOr<std::unique_ptr<Broker>> OpenBroker(const Options& options,
                                                   const Environment& environment,
                                                   const std::function<bool()>& is_cancelled);

}  // namespace subgate::nats
