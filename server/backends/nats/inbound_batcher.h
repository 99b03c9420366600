// Collects the messages that nats.c delivers one at a time into batches for the live router.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/backends/nats/message.h"
#include "server/backends/nats/nats_metrics.h"
#include "server/router/live_router.h"
#include "server/util/rate_limited_log.h"

namespace subgate::nats {

// Only the thread that runs an ordered Connection's handlers may use it.
class InboundBatcher {
 public:
  using SharedOrigin = std::shared_ptr<const router::Origin>;

  InboundBatcher(router::LiveRouter& router, const Environment& environment)
      : router_(router), environment_(environment), metrics_(environment.metrics) {}

  // Adds a message that is routed as `subject` to the pattern or queue group in `origin`.
  void AddMessage(const InboundMessage& message, std::string_view subject,
                  const SharedOrigin& origin);
  // Adds a message that was sent to one of this gateway's reply subjects.
  void AddReply(const InboundMessage& message);
  // Delivers the current batch.
  void Flush() { DeliverRecords(records_.size()); }

 private:
  // `size_bytes` is the length of the prefix of `records_` that `origins_` describes.
  void DeliverRecords(size_t size_bytes);
  void HandleOverloadNotice(const InboundMessage& notice);

  router::LiveRouter& router_;
  const Environment& environment_;
  NatsMetrics metrics_;
  const SharedOrigin reply_origin_ = std::make_shared<router::Origin>();
  RateLimitedLog overload_log_;
  RateLimitedLog invalid_message_log_;

  // The current batch.
  std::string records_;
  std::vector<const router::Origin*> origins_;  // One per record.
  std::vector<SharedOrigin> origin_owners_;     // They keep `origins_` alive.
  absl::Time start_wall_time_;
  absl::Time earliest_expire_time_ = absl::InfiniteFuture();  // Finite for a batch of requests.
};

}  // namespace subgate::nats
