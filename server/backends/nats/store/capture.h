// Stores what plain NATS programs publish on the durables' subjects.
//
// All its subscriptions share one queue name, so NATS gives each message to one gateway, once,
// however many patterns match. Only the keeper subscribes, which keeps messages in order, and the
// others step in whenever it does not answer them.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/backends/nats/store/forwarder.h"
#include "server/util/rate_limited_log.h"

namespace subgate::nats::js {

// Thread-safe.
class Capture {
 public:
  Capture(Forwarder& forwarder, const Environment& environment);

  // It has a connection of its own, so that a flood cannot hold up the store's.
  absl::Status Open(const ConnectionOptions& options, Clock& clock);
  Connection& connection() { return *connection_; }
  // Passes on what it has received, and takes no more.
  void Close();

  void SetPattern(std::string_view pattern, bool wanted);
  void SetActive(bool active);
  // Waits a while for NATS to have the subscriptions.
  void Settle();

 private:
  ScopedHandle Listen(const std::string& pattern);
  void Receive(const InboundMessage& message);
  void Flush();
  void Forward(const Batch& batch);
  void Drop(size_t messages, const absl::Status& cause);

  Forwarder& forwarder_;
  const Environment& environment_;
  metrics::Counter& stored_;
  metrics::Counter& dropped_;
  RateLimitedLog drop_log_{absl::Minutes(1)};
  std::unique_ptr<Connection> connection_;

  // The handlers' own.
  std::string records_;
  size_t count_ = 0;

  Mutex mutex_;
  bool active_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<std::string, ScopedHandle> subscriptions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace subgate::nats::js
