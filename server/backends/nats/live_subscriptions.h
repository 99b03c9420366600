// Creates live subscriptions, and the NATS subscriptions that supply their messages. Subscribers
// without a queue group share one NATS subscription per pattern. Each queue group member has its
// own, so that NATS balances the load by member and not by gateway.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/backends/nats/connection.h"
#include "server/backends/nats/inbound_batcher.h"
#include "server/util/mutex.h"
#include "server/util/scoped_handle.h"

namespace subgate::nats {

// Thread-safe. It must outlive the subscriptions that it creates.
class LiveSubscriptions {
 public:
  LiveSubscriptions(router::LiveRouter& router, Connection& connection, InboundBatcher& batcher,
                    const Environment& environment)
      : router_(router),
        connection_(connection),
        batcher_(batcher),
        metrics_(environment.metrics) {}

  // `options` must have passed CheckSubscribeOptions(). The subscription delivers nothing, not even
  // its confirmation, until the NATS server has processed it.
  absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(SubscribeOptions options, Waker waker);

 private:
  struct SharedSubscription {
    ScopedHandle handle;
    size_t reference_count = 0;
  };

  ScopedHandle SubscribeOnNats(const std::string& pattern, const std::string& group);
  ScopedHandle AcquireSharedSubscription(const std::string& pattern);

  router::LiveRouter& router_;
  Connection& connection_;
  InboundBatcher& batcher_;
  NatsMetrics metrics_;
  // Also held while subscribing and unsubscribing, so that NATS never has a pattern twice.
  Mutex mutex_;
  absl::flat_hash_map<std::string, SharedSubscription> shared_by_pattern_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace subgate::nats
