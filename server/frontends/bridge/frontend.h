// Runs the configured bridges, and reports their status and metrics.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "server/frontends/bridge/bridge.h"
#include "server/frontends/bridge/worker.h"

namespace subgate::v1 {
class GetStatusResponse;
}

namespace subgate::bridges {

// Thread-safe, but call BeginDrain() and Stop() from one thread.
class Frontend {
 public:
  using WorkerFactory = std::function<WorkerList(Bridge&)>;

  // Starts the workers. A bridge that cannot connect is not an error: it retries in the background.
  Frontend(const std::vector<Options>& bridges, const Context& context,
           const WorkerFactory& create_workers);
  ~Frontend();

  // Adds one entry for each bridge to `response`.
  void AppendStatus(v1::GetStatusResponse& response) const;

  // Stops reading from Kafka, which retains the unread records.
  void BeginDrain();
  // Forwards the pending messages and disconnects, within `timeout`.
  void Stop(absl::Duration timeout);

 private:
  void WaitForRedisBridges(Clock& clock) const;
  void CollectMetrics(std::vector<prometheus::MetricFamily>& families) const;

  std::vector<std::unique_ptr<Bridge>> bridges_;
  WorkerList workers_;
  ScopedHandle metrics_collector_;
};

}  // namespace subgate::bridges
