// Checks the version of a NATS server, which nats.c's public API does not expose.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace subgate::nats {

// Opens a TCP connection to `address` (HOST:PORT) and reads the INFO line, which a server sends in
// plain text before any TLS handshake. Sends nothing. Returns FAILED_PRECONDITION if the server is
// older than 2.11, and UNAVAILABLE if a connect or a read exceeds `timeout` or fails.
absl::Status CheckServerVersion(const std::string& address, absl::Duration timeout);

}  // namespace subgate::nats
