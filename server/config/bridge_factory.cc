#include "server/config/bridge_factory.h"

#include "server/frontends/kafka/workers.h"
#include "server/frontends/redis/forwarder.h"

namespace subgate {
namespace {

constexpr bool kWithRedis = SUBGATE_WITH_REDIS;
constexpr bool kWithKafka = SUBGATE_WITH_KAFKA;

}  // namespace

absl::Status CheckBridgeSupported(const bridges::Options& options) {
  if constexpr (kWithKafka) {
    if (options.is_kafka()) return bridges::kafka::CheckProperties(options);
  }
  if (kWithRedis && !options.is_kafka()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      options.is_kafka() ? "this server was built without Kafka; use -DSUBGATE_WITH_KAFKA=ON"
                         : "this server was built without Redis; use -DSUBGATE_WITH_REDIS=ON");
}

bridges::WorkerList CreateBridgeWorkers([[maybe_unused]] bridges::Bridge& bridge) {
  bridges::WorkerList workers;
  if constexpr (kWithKafka) {
    if (bridge.options().is_kafka()) workers = bridges::kafka::CreateWorkers(bridge);
  }
  if constexpr (kWithRedis) {
    if (!bridge.options().is_kafka()) workers.push_back(bridges::redis::CreateForwarder(bridge));
  }
  return workers;
}

}  // namespace subgate
