// Selects and opens the backend.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "server/backends/embedded/embedded_broker.h"
#include "server/backends/nats/options.h"
#include "server/broker/broker.h"
#include "server/config/schema.h"

namespace subgate {

// A list of NATS URLs, which may also be separated by commas. It is formatted without credentials.
Value BindNatsUrls(std::vector<std::string>& urls);
absl::Status CheckNatsSettings(const nats::ConnectionOptions& nats);

// Opens the NATS backend if `nats` has a URL, and otherwise the embedded one. Both use the limits
// in `embedded`. Waits for NATS until SIGTERM or SIGINT. `store_lost` is passed on in
// nats::Options.
absl::StatusOr<std::unique_ptr<Broker>> OpenBackend(const BackendOptions& embedded,
                                                    const nats::ConnectionOptions& nats,
                                                    const Environment& environment,
                                                    std::function<void()> store_lost);

}  // namespace subgate
