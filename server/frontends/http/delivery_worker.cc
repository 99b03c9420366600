#include "server/frontends/http/delivery_worker.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "server/frontends/http/header_mapping.h"
#include "server/net/fetch.h"
#include "server/util/log.h"
#include "wire/error.h"

namespace subgate::websub {
namespace {

constexpr absl::Duration kMaxDeliveryRetryAfter = absl::Hours(1);
constexpr absl::Duration kMaxPollInterval = absl::Seconds(1);
// Limits the backlog polls of all workers together to 1,000 a second.
constexpr absl::Duration kPollSpacing = absl::Milliseconds(1);
// A removal on another gateway that races with a renewal deletes the durable subscription, and
// creates it again within this time.
constexpr absl::Duration kDurableRecreationTime = absl::Seconds(2);
// Enough for Subgate-Attempt and the signature headers.
constexpr size_t kReservedHeaderBytes = 448;

}  // namespace

DeliveryWorker::DeliveryWorker(Context& context, SharedState& shared, const CallbackRecord& record,
                               EndCallback on_end)
    : context_(context),
      shared_(shared),
      id_(record.ComputeId()),
      on_end_(std::move(on_end)),
      is_webhook_(record.is_webhook()),
      url_(std::make_shared<http::Url>(*http::Url::Parse(record.url))),
      resume_timer_(context),
      poll_timer_(context),
      weak_factory_(context.loop) {
  Update(record);
}

DeliveryWorker::~DeliveryWorker() {
  while (!is_idle()) SettleMessage(ack_ids_.begin()->first, AckChange::Action::kRelease);
}

void DeliveryWorker::Update(const CallbackRecord& record) {
  const UrlMapper& url_mapper = context_.url_mapper;
  const std::string topic = is_webhook_ ? url_mapper.GetTopicUrl(record.pattern) : record.topic;
  const http::Headers custom_headers = ParseHeaderLines(record.headers).value_or(http::Headers());
  http::ClientRequest request;
  request.AddHeader("Link", url_mapper.FormatLinkHeader(topic));
  for (const auto& [name, value] : custom_headers) {
    if (!IsStandardWebhooksHeader(name)) request.AddHeader(name, value);
  }
  header_lines_ = std::move(request.header_lines);

  secrets_ = http::CollectSecrets(record.url, custom_headers);
  signer_.reset();
  if (!record.secret.empty()) {
    secrets_.push_back(record.secret);
    signer_.emplace(context_.options.signature, record);
  }
  SelectClient(record);
  policy_.set_concurrency(record.concurrency);
  was_durable_missing_ = false;
  resume_timer_.Cancel();
  resume_time_ = absl::InfinitePast();
  // Posted, because Resume() may destroy the worker.
  context_.loop.Post(weak_factory_.MakeWeak([this] { Resume(); }));
}

void DeliveryWorker::SelectClient(const CallbackRecord& record) {
  const bool is_restricted = context_.IsLimitedToLoopback(record);
  client_ = is_restricted ? context_.loopback_client.get() : context_.delivery_client.get();
}

void DeliveryWorker::OpenSubscription() {
  auto subscription = context_.broker.Subscribe(
      // DispatchMessages() enforces the concurrency, which can change.
      {.durable = id_, .max_in_flight = INT_MAX, .peer = url_->FormatOrigin()},
      weak_factory_.BindToLoop([this] { DispatchMessages(); }));
  if (!subscription.ok()) return HandleSubscriptionError(subscription.status());
  subscription_ = *std::move(subscription);
  DispatchMessages();
}

void DeliveryWorker::HandleSubscriptionError(const absl::Status& status) {
  subscription_ = nullptr;
  if (!wire::HasReason(status, wire::Reason::kDurableNotFound)) {
    is_failing_ = true;
    last_error_ = std::string(status.message());
    ++subscription_error_count_;
    return Pause(context_.ComputeBackoff(subscription_error_count_));
  }
  if (context_.broker.metadata_store().shared() && !was_durable_missing_) {
    was_durable_missing_ = true;
    return Pause(kDurableRecreationTime);
  }
  ReportEnd("its durable subscription was deleted");
}

void DeliveryWorker::ReportEnd(const std::string& reason) const {
  const EndCallback on_end = on_end_;  // The call destroys `on_end_`.
  on_end(reason);
}

void DeliveryWorker::Pause(absl::Duration delay) {
  const absl::Time resume_time = context_.environment.clock.Now() + delay;
  if (resume_time_ >= resume_time) return;
  resume_time_ = resume_time;
  resume_timer_.Start(delay, [this] { Resume(); });
}

void DeliveryWorker::Resume() {
  resume_timer_.Cancel();
  resume_time_.reset();
  if (subscription_ == nullptr) return OpenSubscription();
  DispatchMessages();
}

void DeliveryWorker::DispatchMessages() {
  while (subscription_ != nullptr && !resume_time_ && !is_probing_ &&
         ack_ids_.size() < policy_.GetMaxInFlight()) {
    const Delivery delivery = subscription_->Dequeue(1);
    if (delivery.empty()) return;
    if (!delivery.end.ok()) return HandleSubscriptionError(delivery.end);
    for (const Bytes& records : delivery.records) {
      wire::ForEachRecord(records.view(), [this](const auto& message) { DeliverMessage(message); });
    }
  }
}

void DeliveryWorker::DeliverMessage(const wire::MessageView& message) {
  subscription_error_count_ = 0;
  const int64_t sequence = message.sequence();
  // The backend may redeliver a message while its POST is in flight. Only the ack id changes then.
  const bool is_new = ack_ids_.insert_or_assign(sequence, std::string(message.ack_id())).second;
  if (!is_new) return;
  if (policy_.ConsumeAcceptedProbe(sequence)) {
    MarkRecovered();
    return SettleMessage(sequence, AckChange::Action::kAck);
  }
  PostMessage(message, message.delivery_attempt(), &DeliveryWorker::HandleDeliveryResult);
}

void DeliveryWorker::PostMessage(const wire::MessageView& message, int first_attempt,
                                 ResultHandler handler) {
  const int64_t sequence = message.sequence();
  const std::shared_ptr<const Content> content = shared_.content_cache.GetOrCreate(message);
  Clock& clock = context_.environment.clock;
  http::ClientRequest request{
      .url = url_, .body = {content, &content->body}, .max_error_body_bytes = kMaxQuotedBodyBytes};
  std::string& lines = request.header_lines;
  lines.reserve(header_lines_.size() + content->header_lines.size() + kReservedHeaderBytes);
  absl::StrAppend(&lines, header_lines_, content->header_lines,
                  "Subgate-Attempt: ", first_attempt + policy_.GetFailureCount(sequence), "\r\n");
  if (signer_) signer_->AppendHeaders(content->webhook_id, content->body, clock.WallTime(), lines);

  auto notify_worker = weak_factory_.MakeWeak(
      [this, handler, sequence](const Result& result) { (this->*handler)(sequence, result); });
  client_->Send(std::move(request),
                [&metrics = context_.metrics, &clock, start_time = clock.Now(),
                 notify_worker = std::move(notify_worker)](const Result& result) {
                  metrics.delivery_duration.Observe(clock.Now() - start_time);
                  const bool accepted = result.ok() && result->ok();
                  (accepted ? metrics.accepted_deliveries : metrics.failed_deliveries).Add();
                  notify_worker(result);
                });
}

void DeliveryWorker::HandleDeliveryResult(int64_t sequence, const Result& result) {
  if (result.ok() && result->status == 410 && !is_webhook_) {
    return ReportEnd("it answered 410");
  }
  if (result.ok() && result->ok()) {
    policy_.RecordSuccess(sequence);
    MarkRecovered();
    SettleMessage(sequence, AckChange::Action::kAck);
  } else {
    HandleDeliveryFailure(sequence, result);
  }
  DispatchMessages();
}

void DeliveryWorker::HandleDeliveryFailure(int64_t sequence, const Result& result) {
  using Action = RetryPolicy::Action;
  last_error_ = http::DescribeFailure(result, secrets_);
  const RetryPolicy::Decision decision = policy_.RecordFailure(sequence, ClassifyFailure(result));
  if (decision.action == Action::kRetryNow) {
    return SettleMessage(sequence, AckChange::Action::kRelease);
  }
  if (decision.action == Action::kDeadLetter) {
    Log(LogLevel::kWarning, "the callback ", id_, " rejected message ", sequence, " ",
        decision.failure_count,
        " times but accepts others, so it is now a dead letter: ", last_error_);
    context_.metrics.dead_letters.Add();
    return RejectMessage(sequence, decision.failure_count);
  }

  if (!is_failing_) {
    Log(LogLevel::kWarning, "cannot deliver to the callback ", id_, " at ", url_->FormatOrigin(),
        ": ", last_error_);
  }
  is_failing_ = true;
  const absl::Time now = context_.environment.clock.Now();
  const absl::Duration delay =
      std::max(context_.ComputeBackoff(decision.failure_count), GetRetryAfter(result));
  const bool was_paused = resume_time_.has_value();
  if (decision.action == Action::kPauseEndpoint) {
    SettleMessage(sequence, AckChange::Action::kRelease);
    Pause(delay);
  } else {
    SettleMessage(sequence, AckChange::Action::kRelease, delay);
  }
  // There is one round per backoff, and none during a pause that another response asked for.
  if (decision.needs_probes && is_idle() && !was_paused && now >= probe_round_end_) {
    probe_round_end_ = now + delay;
    policy_.StartProbeRound(sequence);
    ContinueProbing();
  }
}

void DeliveryWorker::MarkRecovered() {
  if (is_failing_) Log(LogLevel::kInfo, "the callback ", id_, " accepts messages again");
  is_failing_ = false;
  probe_round_end_ = absl::InfinitePast();
}

absl::Duration DeliveryWorker::GetRetryAfter(const Result& result) const {
  if (!result.ok()) return absl::ZeroDuration();
  return std::min(http::RetryAfter(*result, context_.environment.clock.WallTime()),
                  kMaxDeliveryRetryAfter);
}

void DeliveryWorker::SettleMessage(int64_t sequence, AckChange::Action action,
                                   std::optional<absl::Duration> delay) {
  const auto node = ack_ids_.extract(sequence);
  const AckChange change = {.ack_id = node.mapped(), .action = action, .delay = delay};
  context_.broker.durables().Ack({&change, 1}, nullptr);
}

void DeliveryWorker::RejectMessage(int64_t sequence, int failure_count) {
  const auto node = ack_ids_.extract(sequence);
  const AckChange change = {.ack_id = node.mapped(),
                            .action = AckChange::Action::kReject,
                            .reason = last_error_,
                            .released_attempt_count = failure_count - 1};
  context_.broker.durables().Ack({&change, 1}, nullptr);
}

void DeliveryWorker::ContinueProbing() {
  poll_timer_.Cancel();
  const std::optional<int64_t> cursor = policy_.GetProbeCursor();
  is_probing_ = cursor.has_value() && is_idle();
  if (!is_probing_) return DispatchMessages();

  using PeekResult = absl::StatusOr<std::optional<std::string>>;
  const auto send_probe = weak_factory_.BindToLoop([this](const PeekResult& next) {
    wire::MessageView message;
    if (next.ok() && next->has_value() && message.Parse(**next)) {
      return PostMessage(message, 1, &DeliveryWorker::HandleProbeResult);
    }
    policy_.RecordEndOfBacklog();
    is_probing_ = false;
    ScheduleBacklogPoll();
    DispatchMessages();
  });
  context_.worker_pool.Post(id_, [&durables = context_.broker.durables(), id = id_, after = *cursor,
                                  send_probe] { send_probe(durables.Peek(id, after)); });
}

void DeliveryWorker::HandleProbeResult(int64_t sequence, const Result& result) {
  if (result.ok() && result->ok()) {
    policy_.RecordProbeSuccess(sequence);
    MarkRecovered();
    is_probing_ = false;
    return Resume();
  }
  policy_.RecordProbeFailure(sequence, ClassifyFailure(result));
  if (const absl::Duration delay = GetRetryAfter(result); delay > absl::ZeroDuration())
    Pause(delay);
  ContinueProbing();
}

// The subscription does not signal a message that must wait for the suspect, so the worker polls.
void DeliveryWorker::ScheduleBacklogPoll() {
  const absl::Time now = context_.environment.clock.Now();
  const absl::Duration interval = std::min(context_.options.min_backoff, kMaxPollInterval);
  const absl::Time poll_time = std::max(now + interval, shared_.last_poll_time + kPollSpacing);
  if (poll_time >= probe_round_end_) return;
  shared_.last_poll_time = poll_time;
  poll_timer_.Start(poll_time - now, [this] { ContinueProbing(); });
}

}  // namespace subgate::websub
