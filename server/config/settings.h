// All settings of the server. To add one, add a member to Settings and a field
// in BindSchema(), and describe it in docs/settings.md.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/backends/embedded/embedded_broker.h"
#include "server/backends/nats/options.h"
#include "server/broker/durables.h"
#include "server/broker/limits.h"
#include "server/config/access_settings.h"
#include "server/config/logging.h"
#include "server/config/schema.h"
#include "server/frontends/bridge/options.h"
#include "server/frontends/grpc/grpc_server.h"
#include "server/frontends/http/options.h"

namespace subgate {

struct Settings {
  GrpcOptions grpc = {.listen = {"127.0.0.1:50051"}};
  AccessSettings access = {};
  std::string admin_listen = "127.0.0.1:9464";
  websub::Options websub = {};
  BackendOptions embedded = {};
  nats::ConnectionOptions nats = {};
  Limits limits = {};
  size_t memory_budget = 0;
  absl::Duration drain_time = absl::Seconds(20);
  LogOptions log = {};
  std::vector<DurableConfig> durables = {};
  std::vector<bridges::Options> bridges = {};
};

// Includes the defaults that depend on the machine and the user.
Settings MakeDefaultSettings();

// Returns the schema that parses into, and formats, `settings`.
Schema BindSchema(Settings& settings);

// Checks the constraints between settings.
absl::Status CheckSettings(const Settings& settings);

}  // namespace subgate
