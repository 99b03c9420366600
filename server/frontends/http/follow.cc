#include "server/frontends/http/follow.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/frontends/http/crypto.h"
#include "server/frontends/http/discovery.h"
#include "server/util/log.h"
#include "wire/text.h"

namespace subgate::websub {
namespace {

using RetryLimit = FollowStateMachine::RetryLimit;

constexpr size_t kMaxChallengeBytes = 1024;
// For a verification without a valid hub.lease_seconds.
constexpr absl::Duration kDefaultFollowLease = absl::Hours(24);
constexpr absl::Duration kMaxFollowLease = absl::Hours(365 * 24);

// Longer than the timeout of a request, since a hub may verify from a queue.
absl::Duration GetVerificationTimeout(const Options& options) { return 4 * options.timeout; }

bool IsSafeChallenge(const std::string& challenge) {
  const auto is_safe = [](char c) { return absl::ascii_isgraph(c) && c != '<' && c != '>'; };
  return !challenge.empty() && challenge.size() <= kMaxChallengeBytes &&
         std::ranges::all_of(challenge, is_safe);
}

absl::Duration ParseGrantedLease(const std::string& text) {
  int64_t seconds = 0;
  if (!absl::SimpleAtoi(text, &seconds) || seconds <= 0) return kDefaultFollowLease;
  return std::min(absl::Seconds(seconds), kMaxFollowLease);
}

RetryLimit GetRetryLimit(const absl::StatusOr<http::Response>& response, absl::Time now) {
  if (!response.ok()) return {};
  return {.retry_after = http::RetryAfter(*response, now),
          .wait_for_interval = response->status == 429};
}

http::Headers BuildConditionalHeaders(const http::Response& response) {
  http::Headers headers;
  if (const auto etag = http::FindHeader(response.headers, "ETag")) {
    headers.emplace_back("If-None-Match", *etag);
  }
  if (const auto date = http::FindHeader(response.headers, "Last-Modified")) {
    headers.emplace_back("If-Modified-Since", *date);
  }
  return headers;
}

// A hub may sign a compressed body before or after it compresses it.
bool HasValidSignature(const http::Request& request, const std::string& secret) {
  const auto signature = http::FindHeader(request.headers, kSignatureHeader).value_or("");
  return VerifySignature(request.body, secret, signature) ||
         (request.encoded_body && VerifySignature(*request.encoded_body, secret, signature));
}

}  // namespace

Follow::Follow(const Dependencies& dependencies, FollowRecord record)
    : dependencies_(dependencies),
      context_(dependencies.context),
      id_(record.ComputeId()),
      machine_({.callback_prefix = context_.url_mapper.GetCallbackUrl(""),
                .min_backoff = context_.options.min_backoff,
                .max_backoff = context_.options.max_backoff,
                .verification_timeout = GetVerificationTimeout(context_.options)},
               std::move(record)),
      timer_(context_),
      poll_callbacks_(context_.loop),
      hub_callbacks_(context_.loop),
      weak_factory_(context_.loop) {
  ScheduleNextStep();
}

void Follow::Restart() {
  poll_callbacks_.InvalidateCallbacks();
  hub_callbacks_.InvalidateCallbacks();
  conditional_headers_.clear();
  machine_.Restart();
  ScheduleNextStep();
}

void Follow::ApplyRemoteRecord(FollowRecord remote) {
  const bool is_new_spec =
      remote.spec_revision != record().spec_revision || remote.instance_id != record().instance_id;
  if (!remote.denial.empty()) hub_error_.message = remote.denial;
  machine_.SetRecord(std::move(remote), GetWallTime());
  if (is_new_spec) return Restart();
  ScheduleNextStep();
}

void Follow::SetSpec(const FollowSpec& spec, bool declared, StatusCallback done) {
  FollowRecord updated = record();
  updated.spec = spec;
  updated.declared = declared;
  ++updated.spec_revision;
  updated.renewal = absl::InfinitePast();
  updated.denial.clear();
  if (spec.poll) updated.ClearSubscription();
  machine_.SetRecord(std::move(updated), GetWallTime());
  poll_error_ = {};
  hub_error_ = {};
  SaveRecord(std::move(done));
  Restart();
}

void Follow::Stop(Task on_finished) {
  poll_callbacks_.InvalidateCallbacks();
  hub_callbacks_.InvalidateCallbacks();
  timer_.Cancel();
  on_finished_ = std::move(on_finished);
}

void Follow::DeleteAndUnsubscribe(StatusCallback done) {
  const auto on_deleted = [this, done = std::move(done)](const absl::Status& status) {
    if (done) done(status);
    if (status.ok() && !record().callback.empty()) {
      http::Fetch(*context_.client, BuildHubRequest("unsubscribe"),
                  [](const auto& /*response*/, const auto& /*final_url*/) {});
    }
    AwaitUnsubscribeVerification();
  };
  dependencies_.record_store.Write(id_, std::nullopt, weak_factory_.MakeWeak(on_deleted));
  dependencies_.change_publisher.DeleteHistory(id_);
}

void Follow::AwaitUnsubscribeVerification() {
  timer_.Start(
      record().callback.empty() ? absl::ZeroDuration() : GetVerificationTimeout(context_.options),
      on_finished_);
}

void Follow::ScheduleNextStep() {
  const FollowStateMachine::Step step = machine_.GetNextStep();
  if (!dependencies_.leadership.is_leader() || step.time == absl::InfiniteFuture()) {
    return timer_.Cancel();
  }
  timer_.Start(std::max(step.time - GetWallTime(), absl::ZeroDuration()),
               [this, step] { RunStep(step); });
}

void Follow::RunStep(FollowStateMachine::Step step) {
  // The timer is monotonic, so it may fire slightly before the wall clock reaches `step.time`.
  const absl::Time now = std::max(GetWallTime(), step.time);
  switch (step.action) {
    case FollowStateMachine::Action::kPoll:
      SendPoll(now);
      break;
    case FollowStateMachine::Action::kSubscribe:
      SendSubscribeRequest(now);
      break;
    case FollowStateMachine::Action::kTimeOutVerification:
      FailHubRequest("the hub has not verified the subscription; check that it can reach " +
                         context_.url_mapper.GetCallbackUrl("") + ", or set --public-url",
                     {});
      break;
  }
  ScheduleNextStep();
}

void Follow::SendPoll(absl::Time now) {
  http::FetchRequest request = {.url = record().spec.url,
                                .headers = GetUserHeaders(),
                                .max_response_bytes = context_.environment.limits.max_message_bytes,
                                .truncate_oversized_response = true};
  if (!machine_.NeedsDiscovery(now)) request.cross_origin_headers = conditional_headers_;
  machine_.StartPoll(now);
  http::Fetch(*context_.client, std::move(request),
              poll_callbacks_.MakeWeak(std::bind_front(&Follow::HandlePollResponse, this)));
}

void Follow::HandlePollResponse(absl::StatusOr<http::Response> response,
                                const std::string& final_url) {
  if (response.ok() && response->status == 304) return FinishPoll();
  if (!response.ok() || !response->ok()) {
    return FailPoll("cannot fetch the URL: " + http::DescribeFailure(response, CollectSecrets()),
                    GetRetryLimit(response, GetWallTime()));
  }
  if (!machine_.UsesDiscovery()) return PublishPolledContent(*std::move(response));

  const auto shared_response = std::make_shared<http::Response>(*std::move(response));
  const auto on_discovered =
      poll_callbacks_.BindToLoop([this, shared_response](const Links& links) {
        const FollowRecord previous = record();
        machine_.HandleDiscovery(links, GetWallTime());
        if (record() != previous) SaveRecord(nullptr);
        ScheduleNextStep();
        PublishPolledContent(std::move(*shared_response));
      });
  context_.worker_pool.Post(id_, [shared_response, final_url, on_discovered] {
    on_discovered(DiscoverLinks(*shared_response, final_url));
  });
}

void Follow::PublishPolledContent(http::Response response) {
  if (response.body_truncated) {
    return FailPoll(
        absl::StrCat("cannot publish the URL's content: it exceeds the limit of ",
                     context_.environment.limits.max_message_bytes, " bytes (--max-message-size)"),
        {.wait_for_interval = true});
  }
  // An empty response only advertises the hub.
  const bool has_no_content = response.body.empty() && machine_.HasHub();
  // Another gateway pushes from a durable backlog, which its newest message must not overtake.
  const bool is_in_remote_backlog =
      http::FindHeader(response.headers, "Subgate-Via") && machine_.HasLease(GetWallTime());
  if (has_no_content || is_in_remote_backlog) return FinishPoll();

  const http::Headers conditional_headers = BuildConditionalHeaders(response);
  const auto on_handled = [this,
                           conditional_headers](const absl::StatusOr<ContentVerdict>& result) {
    if (!result.ok()) {
      return FailPoll(absl::StrCat("cannot publish the URL's content: ", result.status().message()),
                      {});
    }
    // After a stale body the old validators stay, so that the next poll does not get a 304.
    if (*result != ContentVerdict::kPossiblyStale) conditional_headers_ = conditional_headers;
    FinishPoll();
  };
  dependencies_.change_publisher.PublishIfChanged(
      record(),
      {.message = {record().spec.subject, response.headers, std::move(response.body)},
       .is_polled = true,
       .validators_changed =
           !conditional_headers_.empty() && conditional_headers_ != conditional_headers},
      poll_callbacks_.MakeWeak(on_handled));
}

void Follow::FinishPoll() {
  poll_error_.is_current = false;
  machine_.HandlePollSuccess(GetWallTime());
  ScheduleNextStep();
}

void Follow::FailPoll(const std::string& message, RetryLimit limit) {
  ReportError(message, poll_error_);
  machine_.HandlePollFailure(limit, GetWallTime());
  ScheduleNextStep();
}

void Follow::SendSubscribeRequest(absl::Time now) {
  hub_callbacks_.InvalidateCallbacks();
  machine_.StartSubscription(now);
  // The record is stored first, since the hub may verify at another gateway or after a restart.
  SaveRecord(hub_callbacks_.MakeWeak([this](const absl::Status& status) {
    if (!machine_.IsAwaitingHubResponse()) return;
    if (!status.ok()) {
      return FailHubRequest(absl::StrCat("cannot store the subscription: ", status.message()), {});
    }
    const auto on_response = [this](const absl::StatusOr<http::Response>& response,
                                    const std::string& /*final_url*/) {
      HandleHubResponse(response);
    };
    http::Fetch(*context_.client, BuildHubRequest("subscribe"),
                hub_callbacks_.MakeWeak(on_response));
  }));
}

void Follow::HandleHubResponse(const absl::StatusOr<http::Response>& response) {
  if (!machine_.IsAwaitingHubResponse()) return;
  if (!response.ok() || !response->ok()) {
    return FailHubRequest(
        "cannot subscribe at the hub: " + http::DescribeFailure(response, CollectSecrets()),
        GetRetryLimit(response, GetWallTime()));
  }
  machine_.HandleHubAcceptance(GetWallTime());
  ScheduleNextStep();
}

void Follow::FailHubRequest(const std::string& message, RetryLimit limit) {
  ReportError(message, hub_error_);
  machine_.HandleHubFailure(limit, GetWallTime());
  ScheduleNextStep();
}

http::FetchRequest Follow::BuildHubRequest(const char* mode) const {
  // Superfeedr verifies only if it receives hub.verify, which other hubs ignore.
  return {.url = record().hub,
          .form = http::Form{{{"hub.mode", mode},
                              {"hub.topic", record().topic},
                              {"hub.callback", record().callback},
                              {"hub.secret", record().secret},
                              {"hub.verify", "async"}}},
          .truncate_oversized_response = true};
}

bool Follow::HasCallbackToken(std::string_view token) const {
  return !token.empty() && EqualsInConstantTime(GetCallbackToken(), token);
}

void Follow::ServeCallback(http::Request request, const http::Responder& respond) {
  if (request.method == "GET") return ServeVerification(http::Form::Parse(request.query), respond);
  if (request.method == "POST") return ServePush(std::move(request), respond);
  respond(MakeMethodNotAllowedResponse("GET, POST"));
}

void Follow::ServePush(http::Request request, const http::Responder& respond) {
  if (is_stopped()) return respond(http::MakeTextResponse(410, "this subscription has ended"));
  if (!HasValidSignature(request, record().secret)) {
    context_.metrics.bad_signatures.Add();
    hub_error_.message = "discarded a push whose X-Hub-Signature is missing or invalid";
    return respond(http::MakeTextResponse(403, "X-Hub-Signature is missing or invalid"));
  }
  machine_.HandlePush(GetWallTime());
  dependencies_.change_publisher.PublishIfChanged(
      record(), {.message = {record().spec.subject, request.headers, std::move(request.body)}},
      [respond](const absl::StatusOr<ContentVerdict>& result) {
        respond(result.ok() ? http::Response{.status = 204} : MakeErrorResponse(result.status()));
      });
}

void Follow::ServeVerification(const http::Form& query, const http::Responder& respond) {
  const std::string& mode = query["hub.mode"];
  const std::string& challenge = query["hub.challenge"];
  const bool topic_matches =
      http::DecodeUnreserved(query["hub.topic"]) == http::DecodeUnreserved(record().topic);
  if (topic_matches && !is_stopped() && (mode == "denied" || mode == "hub-error")) {
    HandleHubNotice(mode, query["hub.reason"]);
    return respond({});
  }
  const char* const expected_mode = is_stopped() ? "unsubscribe" : "subscribe";
  if (!topic_matches || mode != expected_mode || !IsSafeChallenge(challenge)) {
    return respond(http::MakeTextResponse(404, "this callback has made no such request"));
  }
  const http::Response echo = {.headers = {{"Content-Type", "application/octet-stream"}},
                               .body = challenge};
  if (is_stopped()) {
    respond(echo);
    return timer_.Start(absl::ZeroDuration(), on_finished_);
  }
  hub_error_.is_current = false;
  machine_.HandleVerification(ParseGrantedLease(query["hub.lease_seconds"]), GetWallTime());
  SaveRecord([respond, echo](const absl::Status& /*status*/) { respond(echo); });
  ScheduleNextStep();
}

void Follow::HandleHubNotice(const std::string& mode, const std::string& reason) {
  const std::string message = absl::StrCat("the hub sent hub.mode=", mode, " with the reason ",
                                           http::QuotePeerText(reason, CollectSecrets()));
  ReportError(message, hub_error_);
  if (mode != "denied") return;
  machine_.HandleDenial(message, GetWallTime());
  SaveRecord(nullptr);
  ScheduleNextStep();
}

std::string Follow::FormatLastError() const {
  const bool has_both = !hub_error_.message.empty() && !poll_error_.message.empty();
  return absl::StrCat(hub_error_.message, has_both ? "; " : "", poll_error_.message);
}

std::string_view Follow::GetCallbackToken() const {
  const std::string_view callback = record().callback;
  return callback.substr(callback.rfind('/') + 1);
}

http::Headers Follow::GetUserHeaders() const {
  return ParseHeaderLines(record().spec.headers).value_or(http::Headers());
}

std::vector<std::string> Follow::CollectSecrets() const {
  std::vector<std::string> secrets = http::CollectSecrets(record().spec.url, GetUserHeaders());
  for (const std::string& url : {record().hub, record().topic}) {
    std::ranges::move(http::CollectSecrets(url, {}), std::back_inserter(secrets));
  }
  if (!record().callback.empty()) {
    secrets.push_back(record().secret);
    secrets.emplace_back(GetCallbackToken());
  }
  return secrets;
}

void Follow::ReportError(const std::string& message, LastError& last_error) {
  context_.metrics.upstream_failures.Add();
  if (!last_error.is_current || last_error.message != message) {
    Log(LogLevel::kWarning, id_, " (subject ", wire::Quote(record().spec.subject), "): ", message);
  }
  last_error = {.message = message, .is_current = true};
}

void Follow::SaveRecord(StatusCallback done) {
  dependencies_.record_store.Write(id_, record().Encode(), std::move(done));
}

}  // namespace subgate::websub
