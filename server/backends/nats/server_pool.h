// The NATS servers that a connection can use: the configured ones, and those that they advertise.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/backends/nats/server_connection.h"

namespace subgate::nats {

// Not thread-safe.
class ServerPool {
 public:
  static absl::StatusOr<ServerPool> Create(const ConnectionOptions& options);

  // Tries each server once, in random order, unless `is_cancelled` returns true. The server of the
  // previous connection is tried last, or not at all if `exclude_previous` is set. Returns
  // FAILED_PRECONDITION if any server was too old or rejected the credentials.
  absl::StatusOr<std::unique_ptr<ServerConnection>> Connect(
      const ServerConnection::Options& options, bool exclude_previous,
      const std::function<bool()>& is_cancelled);
  void UpdateDiscoveredServers(const ServerConnection& connection);

 private:
  explicit ServerPool(ConnectionOptions options) : connection_options_(std::move(options)) {}

  ConnectionOptions connection_options_;
  std::vector<Url> configured_urls_;
  std::vector<Url> discovered_urls_;
  std::string previous_address_;
};

}  // namespace subgate::nats
