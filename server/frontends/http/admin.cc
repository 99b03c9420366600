#include "server/frontends/http/admin.h"

#include <algorithm>
#include <string>
#include <utility>

#include "server/frontends/http/admin_util.h"
#include "server/frontends/http/delivery_signer.h"
#include "server/frontends/http/follow_admin.h"
#include "server/frontends/http/header_mapping.h"
#include "server/util/status_macros.h"
#include "subgate/v1/websub.pb.h"
#include "wire/subject.h"

namespace subgate::websub {
namespace {

constexpr int kMaxWebhookConcurrency = 256;

class WebSubAdminImpl final : public WebSubAdmin {
 public:
  WebSubAdminImpl(Context& context, CallbackRegistry& callbacks, Follower& follower,
                  const HealthReplicator& health_replicator)
      : context_(context),
        callbacks_(callbacks),
        follow_admin_(context, follower, health_replicator),
        health_replicator_(health_replicator) {}

  absl::Status AddWebhook(const v1::AddWebhookRequest& request,
                          v1::AddWebhookResponse& response) override {
    const CallbackRecord record = {
        .url = request.url(),
        .pattern = request.subject(),
        .secret = request.secret(),
        .headers = {request.headers().begin(), request.headers().end()},
        .concurrency = request.concurrency() == 0 ? 1 : request.concurrency(),
        .request_time = context_.environment.clock.WallTime()};
    SUBGATE_RETURN_IF_ERROR(CheckWebhook(record));
    if (request.rotate_secret() && !record.secret.empty()) {
      return MakeInvalidArgumentError("set either secret or rotate_secret, not both");
    }
    const auto add_webhook = [&](const StatusCallback& done) {
      callbacks_.Reserve(record, [&, done](const absl::Status& status) {
        if (!status.ok()) return done(status);
        StoreWebhook(record, request.rotate_secret(), response, done);
      });
    };
    return RunOnCurrentRecord(context_, callbacks_.record_store(), record.ComputeId(), add_webhook);
  }

  absl::Status ListCallbacks(const v1::ListCallbacksRequest& request,
                             v1::ListCallbacksResponse& response) override {
    const auto add_callback = [&](const std::string& id, const CallbackRegistry::Entry& entry) {
      if (entry.record() != nullptr) DescribeCallback(id, entry, *response.add_callbacks());
    };
    context_.loop.RunAndWait([&] {
      response.set_next_page_token(VisitPage(callbacks_.entries(), request, add_callback));
    });
    for (v1::Callback& callback : *response.mutable_callbacks()) {
      const absl::StatusOr<DurableInfo> durable = context_.broker.durables().Get(callback.id());
      if (!durable.ok()) continue;  // The callback has just been removed.
      callback.set_backlog_count(durable->backlog_count);
      callback.set_dead_letter_count(durable->dead_letter_count);
    }
    return absl::OkStatus();
  }

  absl::Status DeleteCallback(const v1::DeleteCallbackRequest& request) override {
    const std::string& id = request.id();
    const auto delete_callback = [&](const StatusCallback& done) {
      const CallbackRecord* const record = callbacks_.Find(id);
      if (record == nullptr) return done(MakeNotFoundError("callback", id));
      const std::string reason = "an admin removed it";
      callbacks_.SendDenial(*record, reason);
      callbacks_.RemoveIf(id, [](const CallbackRecord&) { return true; }, reason, done);
    };
    return RunOnCurrentRecord(context_, callbacks_.record_store(), id, delete_callback);
  }

  absl::Status CreateFollow(const v1::CreateFollowRequest& request,
                            v1::CreateFollowResponse& response) override {
    return follow_admin_.CreateFollow(request, response);
  }

  absl::Status ListFollows(const v1::ListFollowsRequest& request,
                           v1::ListFollowsResponse& response) override {
    return follow_admin_.ListFollows(request, response);
  }

  absl::Status DeleteFollow(const v1::DeleteFollowRequest& request) override {
    return follow_admin_.DeleteFollow(request);
  }

 private:
  absl::Status CheckWebhook(const CallbackRecord& record) const {
    SUBGATE_RETURN_IF_ERROR(CheckSecretSize("the secret", record.secret));
    if (record.concurrency < 1 || record.concurrency > kMaxWebhookConcurrency) {
      return MakeInvalidArgumentError(absl::StrCat("the concurrency must be from 1 to ",
                                                   kMaxWebhookConcurrency, ", not ",
                                                   record.concurrency));
    }
    SUBGATE_RETURN_IF_ERROR(wire::CheckPattern(record.pattern));
    SUBGATE_RETURN_IF_ERROR(CheckTargetUrl(context_, record.url));
    const absl::StatusOr<http::Headers> headers = ParseHeaderLines(record.headers);
    if (!headers.ok()) return headers.status();
    for (const auto& [name, value] : *headers) {
      if (!IsStandardWebhooksHeader(name)) continue;
      return MakeInvalidArgumentError(name +
                                      " is a header that the gateway sets itself; remove it");
    }
    return absl::OkStatus();
  }

  // Stores the reserved `record` and releases its reservation.
  void StoreWebhook(CallbackRecord record, bool rotate_secret, v1::AddWebhookResponse& response,
                    const StatusCallback& done) {
    const std::string id = record.ComputeId();
    const CallbackRecord* const existing = callbacks_.Find(id);
    if (record.secret.empty() && existing != nullptr && !rotate_secret) {
      record.secret = existing->secret;
    } else if (record.secret.empty()) {
      record.secret = GenerateWebhookSecret();
      response.set_secret(record.secret);
    }
    callbacks_.Put(std::move(record), done);
    DescribeCallback(id, callbacks_.entries().at(id), *response.mutable_callback());
    callbacks_.Release(id);
  }

  void DescribeCallback(const std::string& id, const CallbackRegistry::Entry& entry,
                        v1::Callback& callback) const {
    const CallbackRecord& record = *entry.record();
    callback.set_id(id);
    callback.set_subject(record.pattern);
    callback.set_url(RedactUrl(record.url));
    callback.set_webhook(record.is_webhook());
    SetHealth(health_replicator_.GetHealth(id, entry.GetHealth()), callback);
    SetExpireTime(record.expiry, callback);
  }

  Context& context_;
  CallbackRegistry& callbacks_;
  FollowAdmin follow_admin_;
  const HealthReplicator& health_replicator_;
};

// `states` has one element for each item. State 1 has the label `labels[0]`, and so on.
prometheus::MetricFamily BuildStateGauge(const char* name, const char* help,
                                         const std::vector<std::string>& labels,
                                         const std::vector<int>& states) {
  auto family = metrics::MakeFamily(name, help, prometheus::MetricType::Gauge);
  int state = 0;
  for (const std::string& label : labels) {
    ++state;
    const auto count = static_cast<double>(std::ranges::count(states, state));
    metrics::AddSample(family, count, {{"state", label}});
  }
  return family;
}

}  // namespace

std::unique_ptr<WebSubAdmin> CreateAdmin(Context& context, CallbackRegistry& callbacks,
                                         Follower& follower,
                                         const HealthReplicator& health_replicator) {
  return std::make_unique<WebSubAdminImpl>(context, callbacks, follower, health_replicator);
}

HealthReplicator::Entries CollectHealth(const CallbackRegistry& callbacks,
                                        const Follower& follower) {
  HealthReplicator::Entries entries;
  for (const auto& [id, entry] : callbacks.entries()) {
    Health health = entry.GetHealth();
    if (!health.last_error.empty()) entries[id] = std::move(health);
  }
  for (const auto& [id, follow] : follower.follows()) entries[id] = GetFollowHealth(*follow);
  return entries;
}

void CollectStateGauges(const CallbackRegistry& callbacks, const Follower& follower,
                        const HealthReplicator& health_replicator,
                        std::vector<prometheus::MetricFamily>& families) {
  std::vector<int> callback_states;
  for (const auto& [id, entry] : callbacks.entries()) {
    if (entry.record() == nullptr) continue;
    callback_states.push_back(health_replicator.GetHealth(id, entry.GetHealth()).state);
  }
  families.push_back(BuildStateGauge("subgate_websub_callbacks",
                                     "WebSub subscriptions and webhooks.",
                                     {"active", "failing", "expired"}, callback_states));
  std::vector<int> follow_states;
  for (const auto& [id, follow] : follower.follows()) {
    follow_states.push_back(health_replicator.GetHealth(id, GetFollowHealth(*follow)).state);
  }
  families.push_back(BuildStateGauge("subgate_websub_follows", "Followed URLs.",
                                     {"starting", "subscribed", "polling", "failing", "denied"},
                                     follow_states));
}

}  // namespace subgate::websub
