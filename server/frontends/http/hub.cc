#include "server/frontends/http/hub.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/frontends/http/crypto.h"
#include "server/net/fetch.h"
#include "server/util/log.h"
#include "server/util/status_macros.h"
#include "wire/error.h"

namespace subgate::websub {
namespace {

constexpr size_t kMaxEchoedFieldBytes = 2048;

absl::StatusOr<absl::Duration> ComputeLease(const std::string& requested_seconds,
                                            absl::Duration max_lease) {
  double seconds = absl::ToDoubleSeconds(max_lease);
  if (!requested_seconds.empty() &&
      (!std::ranges::all_of(requested_seconds, absl::ascii_isdigit) ||
       !absl::SimpleAtod(requested_seconds, &seconds) || seconds < 1)) {
    return MakeInvalidArgumentError("hub.lease_seconds must be a positive integer");
  }
  return absl::Floor(std::min(absl::Seconds(seconds), max_lease), absl::Seconds(1));
}

std::string DescribeVerificationFailure(const absl::StatusOr<http::Response>& response,
                                        const CallbackRecord& record) {
  std::vector<std::string> secrets = http::CollectSecrets(record.url, {});
  if (!record.secret.empty()) secrets.push_back(record.secret);
  if (!response.ok() || !response->ok()) return http::DescribeFailure(response, secrets);
  return "the response body is not the challenge: " + http::QuotePeerText(response->body, secrets);
}

}  // namespace

absl::Status Hub::AcceptRequest(const http::Form& form, const Principal& principal) {
  const absl::StatusOr<Intent> intent = ParseIntent(form, principal);
  if (!intent.ok()) return intent.status();
  if (!limiter_.TryAcquire(intent->callback_host, context_.environment.clock.Now())) {
    context_.metrics.throttled_verifications.Add();
    return wire::Error(wire::Reason::kLimitReached,
                       "too many verifications are pending or have failed; retry later");
  }
  if (intent->is_subscribe) {
    Subscribe(*intent);
  } else {
    Unsubscribe(*intent);
  }
  return absl::OkStatus();
}

absl::StatusOr<Hub::Intent> Hub::ParseIntent(const http::Form& form,
                                             const Principal& principal) const {
  Intent intent{.record = {.url = http::DecodeUnreserved(form["hub.callback"]),
                           .topic = form["hub.topic"],
                           .secret = form["hub.secret"],
                           .owner = principal.name(),
                           .request_time = context_.environment.clock.WallTime()},
                .is_subscribe = form["hub.mode"] == "subscribe",
                .verify_token = form["hub.verify_token"]};
  CallbackRecord& record = intent.record;
  if (record.url.empty()) return MakeInvalidArgumentError("hub.callback is missing");
  const auto url = http::Url::Parse(record.url);
  if (!url.ok()) return wire::WithPrefix("hub.callback: ", url.status());
  intent.callback_host = url->host;
  if (std::max(record.topic.size(), intent.verify_token.size()) > kMaxEchoedFieldBytes) {
    return MakeInvalidArgumentError(absl::StrCat(
        "hub.topic and hub.verify_token are each limited to ", kMaxEchoedFieldBytes, " bytes"));
  }
  const auto pattern = context_.url_mapper.MapTopicToPattern(record.topic);
  if (!pattern.ok()) return pattern.status();
  record.pattern = *pattern;
  SUBGATE_RETURN_IF_ERROR(principal.CheckReadAll({&record.pattern, 1}));
  SUBGATE_RETURN_IF_ERROR(context_.address_guard.CheckHost(url->host));
  if (context_.IsLimitedToLoopback(record)) {
    SUBGATE_RETURN_IF_ERROR(context_.address_guard.LimitToLoopback().CheckHost(url->host));
  }
  if (!intent.is_subscribe) return intent;

  SUBGATE_RETURN_IF_ERROR(CheckSecretSize("hub.secret", record.secret));
  const auto lease = ComputeLease(form["hub.lease_seconds"], context_.options.max_lease);
  if (!lease.ok()) return lease.status();
  intent.lease = *lease;
  return intent;
}

void Hub::Subscribe(const Intent& intent) {
  callbacks_.Reserve(intent.record, [this, intent](const absl::Status& status) {
    if (!status.ok()) return DenyIntent(intent, std::string(status.message()));
    CallbackRecord record = intent.record;
    record.expiry = context_.environment.clock.WallTime() + intent.lease;
    VerifyIntent(intent, [this, record](bool verified) {
      if (verified) StoreSubscription(record);
      callbacks_.Release(record.ComputeId());
    });
  });
}

void Hub::StoreSubscription(const CallbackRecord& record) {
  callbacks_.Put(record, [this, record](const absl::Status& status) {
    if (status.ok()) return context_.metrics.successful_verifications.Add();
    // The subscriber has echoed the challenge, and would otherwise wait for deliveries.
    callbacks_.SendDenial(record, "the subscription could not be stored; subscribe again");
    context_.metrics.failed_verifications.Add();
  });
}

void Hub::Unsubscribe(const Intent& intent) {
  const std::string id = intent.record.ComputeId();
  // A reservation counts too, because its subscriber may already have echoed the challenge.
  callbacks_.CheckExists(id, [this, id, intent](bool exists) {
    if (!exists) return DenyIntent(intent, "this callback is not subscribed to this topic");
    // The request ends only the subscriptions that were requested before it. These include the
    // current record, even if the clock of the gateway that stored it is ahead.
    absl::Time cutoff = intent.record.request_time;
    if (const CallbackRecord* const current = callbacks_.Find(id)) {
      cutoff = std::max(cutoff, current->request_time);
    }
    VerifyIntent(intent, [this, id, cutoff](bool verified) {
      if (!verified) return;
      callbacks_.RemoveIf(
          id, [cutoff](const CallbackRecord& record) { return record.request_time <= cutoff; },
          "it unsubscribed",
          [this](const absl::Status&) { context_.metrics.successful_verifications.Add(); });
    });
  });
}

void Hub::VerifyIntent(const Intent& intent, std::function<void(bool)> done) {
  const std::string challenge = GenerateRandomToken();
  http::Form query = {{{"hub.mode", intent.is_subscribe ? "subscribe" : "unsubscribe"},
                       {"hub.topic", intent.record.topic},
                       {"hub.challenge", challenge}}};
  if (intent.is_subscribe) {
    query.fields.emplace_back("hub.lease_seconds",
                              absl::StrCat(absl::ToInt64Seconds(intent.lease)));
  }
  if (!intent.verify_token.empty()) {
    query.fields.emplace_back("hub.verify_token", intent.verify_token);
  }
  http::ClientRequest request = MakeCallbackQuery(intent.record.url, query);
  request.max_response_bytes = kMaxQuotedBodyBytes;
  request.truncate_oversized_response = true;
  const auto handle_response =
      [this, challenge, record = intent.record, url = request.url,
       done = std::move(done)](const absl::StatusOr<http::Response>& response) {
        const bool verified = response.ok() && response->ok() && response->body == challenge;
        limiter_.Release(url->host, verified, context_.environment.clock.Now());
        if (!verified) {
          context_.metrics.failed_verifications.Add();
          Log(LogLevel::kInfo, "cannot verify a callback at ", url->FormatOrigin(), ": ",
              DescribeVerificationFailure(response, record));
        }
        done(verified);
      };
  context_.GetVerificationClient(intent.record).Send(std::move(request), handle_response);
}

void Hub::DenyIntent(const Intent& intent, const std::string& reason) {
  limiter_.Release(intent.callback_host, /*verified=*/false, context_.environment.clock.Now());
  context_.metrics.denied_verifications.Add();
  callbacks_.SendDenial(intent.record, reason);
}

}  // namespace subgate::websub
