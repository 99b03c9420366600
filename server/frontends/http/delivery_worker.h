// The consumer of one callback's durable subscription. It POSTs each message and, as its
// RetryPolicy decides, acknowledges, releases or dead-letters it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/frontends/http/content_cache.h"
#include "server/frontends/http/context.h"
#include "server/frontends/http/delivery_signer.h"
#include "server/frontends/http/records.h"
#include "server/frontends/http/retry_policy.h"

namespace subgate::websub {

// Used only on the event loop. The destructor releases the messages in flight.
class DeliveryWorker {
 public:
  // Shared by all workers.
  struct SharedState {
    ContentCache& content_cache;
    // The latest time for which a worker has scheduled a poll of its backlog.
    absl::Time last_poll_time = absl::InfinitePast();
  };
  // Called when the callback has ended permanently. It may destroy the worker.
  using EndCallback = std::function<void(const std::string& reason)>;

  // The durable subscription of `record` must exist.
  DeliveryWorker(Context& context, SharedState& shared, const CallbackRecord& record,
                 EndCallback on_end);
  ~DeliveryWorker();

  // Applies a renewed `record`, whose id is unchanged, and ends a pause.
  void Update(const CallbackRecord& record);
  // Applies a change of the permissions, which decide the addresses that `record` may reach.
  void SelectClient(const CallbackRecord& record);

  bool is_idle() const { return ack_ids_.empty(); }
  bool is_failing() const { return is_failing_; }
  const std::string& last_error() const { return last_error_; }

 private:
  using Result = absl::StatusOr<http::Response>;
  using ResultHandler = void (DeliveryWorker::*)(int64_t sequence, const Result& result);

  void OpenSubscription();
  void HandleSubscriptionError(const absl::Status& status);
  // May destroy the worker.
  void ReportEnd(const std::string& reason) const;
  // Suspends DispatchMessages() for at least `delay`.
  void Pause(absl::Duration delay);
  void Resume();

  // Dequeues and sends messages up to the policy's limit. May destroy the worker.
  void DispatchMessages();
  void DeliverMessage(const wire::MessageView& message);
  void PostMessage(const wire::MessageView& message, int first_attempt, ResultHandler handler);
  void HandleDeliveryResult(int64_t sequence, const Result& result);
  void HandleDeliveryFailure(int64_t sequence, const Result& result);
  void MarkRecovered();
  absl::Duration GetRetryAfter(const Result& result) const;
  // These end the delivery of the in-flight message `sequence`.
  void SettleMessage(int64_t sequence, AckChange::Action action,
                     std::optional<absl::Duration> delay = std::nullopt);
  void RejectMessage(int64_t sequence, int failure_count);

  // Sends the next probe, or ends the round.
  void ContinueProbing();
  void HandleProbeResult(int64_t sequence, const Result& result);
  // Schedules ContinueProbing() for a round that has reached the end of the backlog.
  void ScheduleBacklogPoll();

  Context& context_;
  SharedState& shared_;
  const std::string id_;
  const EndCallback on_end_;
  const bool is_webhook_;
  const std::shared_ptr<const http::Url> url_;
  http::Client* client_ = nullptr;
  std::string header_lines_;
  std::optional<DeliverySigner> signer_;
  std::vector<std::string> secrets_;  // Removed from the response bodies that errors quote.

  std::unique_ptr<Subscription> subscription_;
  int subscription_error_count_ = 0;
  bool was_durable_missing_ = false;
  std::map<int64_t, std::string> ack_ids_;  // Of the messages in flight, by sequence.
  RetryPolicy policy_;
  bool is_failing_ = false;
  std::string last_error_;

  std::optional<absl::Time> resume_time_;  // Set during a pause.
  bool is_probing_ = false;                // A probe is being read or sent.
  absl::Time probe_round_end_ = absl::InfinitePast();
  OneShotTimer resume_timer_;
  OneShotTimer poll_timer_;
  WeakCallbackFactory weak_factory_;
};

}  // namespace subgate::websub
