// At-most-once delivery inside one process: subscriptions, queue groups, backpressure and requests.
#pragma once

#include <memory>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "server/router/pending_requests.h"
#include "server/router/subscriber_registry.h"
#include "server/router/watchdog.h"

namespace subgate::router {

// Implements the live half of Broker for both backends. Thread-safe.
class LiveRouter {
 public:
  // `buffer_bytes` is the capacity of each subscriber's queue. `table_bytes` limits the memory of
  // all subscriptions' patterns and, separately, of all pending requests.
  LiveRouter(size_t buffer_bytes, size_t table_bytes, const Environment& environment,
             std::optional<ClusterRelay> relay = {});

  // Adds the live receivers to `outcomes`, in which `stored` is already set, and calls `accept`,
  // which must run no callback. If that returns OK, all of `batch` is delivered; otherwise none.
  absl::StatusOr<Backpressure> Publish(const Batch& batch, const PublishOptions& options,
                                       std::span<MessageOutcome> outcomes,
                                       absl::FunctionRef<absl::Status()> accept);
  // Keeps `token` until the queues and the budget that `pressure` lists have capacity.
  void PausePublisher(const Backpressure& pressure, BackpressureToken token) {
    watchdog_->PausePublisher(pressure, std::move(token));
  }

  // `options` must have passed CheckSubscribeOptions().
  absl::StatusOr<std::unique_ptr<Subscription>> Subscribe(SubscribeOptions options, Waker waker);
  void ReportGap(const std::vector<std::string>& patterns) { registry_->ReportGap(patterns); }
  SubscriptionList ListSubscriptions(size_t limit) const { return registry_->List(limit); }
  std::unique_ptr<Requester> NewRequester(ReplyHandler handler);
  void BeginDrain() { registry_->BeginDrain(); }

  // The remaining functions are for a router with a ClusterRelay.

  // Delivers messages from the cluster, with one origin per message. For requests, `expires` is the
  // earliest expiry time; otherwise it is the infinite future.
  void Receive(const Batch& batch, std::span<const Origin* const> origins, absl::Time expires);
  // Whether a local subscriber or requester would receive a message on `subject`. With a `group`,
  // only its members count.
  bool HasReceiver(std::string_view subject, std::string_view group = {}) const;
  void FailRequest(std::string_view reply_subject, const absl::Status& error);

 private:
  class LiveRequester;

  std::shared_ptr<PendingRequests> FindRequester(uint64_t id) const;
  bool IsReplyExpected(std::string_view reply_subject) const;
  void DeliverReplies(const Batch& batch, std::span<MessageOutcome> outcomes);

  const std::shared_ptr<SubscriberRegistry> registry_;
  const std::shared_ptr<Watchdog> watchdog_;
  const ScopedHandle memory_metrics_;

  mutable Mutex mutex_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<PendingRequests>> requesters_
      ABSL_GUARDED_BY(mutex_);
  uint64_t last_requester_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace subgate::router
