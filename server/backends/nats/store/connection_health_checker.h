// Moves connections away from a NATS server that is cut off from its cluster.
//
// Such a server still answers pings, and from where the gateway stands a cut looks just like an
// election. So each connection writes a probe to JetStream now and then, and one is moved only if
// its probes fail while another's get through. While all fail, a scout tries the other servers.
#pragma once

#include <list>
#include <memory>
#include <thread>

#include "server/backends/nats/store/stream.h"
#include "server/backends/nats/store/threads.h"

namespace subgate::nats::js {

// Thread-safe.
class ConnectionHealthChecker {
 public:
  // `stream` is keyed, and `options` are for the scout.
  ConnectionHealthChecker(Stream& stream, ConnectionOptions options, Clock& clock);
  ~ConnectionHealthChecker() { Stop(); }
  void Stop();

  // Until the result is dropped, which must be before the connection is.
  ScopedHandle MonitorConnection(Connection& connection);

 private:
  struct Track;

  void Run();
  void Probe(const std::shared_ptr<Track>& track, absl::Time now);
  void Scout(bool needed, absl::Time now);

  Stream& stream_;
  const ConnectionOptions options_;
  Clock& clock_;
  Bell bell_;
  Mutex mutex_;
  std::list<std::shared_ptr<Track>> tracks_ ABSL_GUARDED_BY(mutex_);

  std::unique_ptr<Connection> scout_;
  std::shared_ptr<Track> scout_track_;
  std::thread thread_;
};

}  // namespace subgate::nats::js
