#include "server/frontends/http/request_router.h"

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "server/util/status_macros.h"
#include "wire/subject.h"

namespace subgate::websub {
namespace {

constexpr size_t kMaxFormBytes = 64 << 10;
constexpr char kBallerinaHeader[] = "x-ballerina-publisher";

// The response that Ballerina's publishers treat as a success.
http::Response MakeAcceptedResponse() {
  return {.headers = {{"Content-Type", "application/x-www-form-urlencoded"}},
          .body = "hub.mode=accepted"};
}

ContentPublisher::Callback MakeBallerinaCallback(const http::Responder& respond) {
  return [respond](const absl::StatusOr<MessageOutcome>& outcome) {
    respond(outcome.ok() ? MakeAcceptedResponse() : MakeErrorResponse(outcome.status()));
  };
}

http::Response MakePublishResponse(const absl::StatusOr<MessageOutcome>& outcome,
                                   bool counts_receivers) {
  if (!outcome.ok()) return MakeErrorResponse(outcome.status());
  nlohmann::ordered_json body;
  if (counts_receivers) body["receiver_count"] = outcome->receivers;
  body["stored"] = outcome->stored;
  body["duplicate"] = outcome->duplicate;
  return {.headers = {{"Content-Type", "application/json"}}, .body = body.dump() + "\n"};
}

http::Response ServeRoot(const http::Request& request) {
  if (request.method != "GET" && request.method != "HEAD") {
    return MakeMethodNotAllowedResponse("GET, HEAD");
  }
  return http::MakeTextResponse(200, "subgate serves /hub and /topics/SUBJECT on this port");
}

absl::Status CheckWritable(const Principal& principal, const std::string& subject) {
  SUBGATE_RETURN_IF_ERROR(CheckHttpSubject(subject));
  return principal.CheckPublish(subject);
}

std::string GetTopicPathSubject(const http::Request& request) {
  return http::PercentDecode(request.path.substr(kTopicsPath.size()));
}

}  // namespace

http::Admission RequestRouter::AdmitRequest(const http::Request& request) const {
  if (request.path.starts_with(kCallbacksPath)) return {};
  const auto principal = AuthenticateRequest(request);
  if (!principal.ok()) return {.rejection = MakeErrorResponse(principal.status())};
  const std::optional<std::string> subject = FindPublishSubject(request);
  const absl::Status status = subject ? (*principal)->CheckPublish(*subject) : absl::OkStatus();
  if (!status.ok()) return {.rejection = MakeErrorResponse(status)};
  return {.authenticated = !(*principal)->name().empty()};
}

void RequestRouter::ServeRequest(http::Request request, const http::Responder& respond) {
  // A load balancer's health check has no credential and an arbitrary Host.
  if (request.path == "/") return respond(ServeRoot(request));
  // The token in the path authenticates the remote hub.
  if (request.path.starts_with(kCallbacksPath)) {
    return follower_.ServeCallback(std::move(request), respond);
  }
  const auto principal = AuthenticateRequest(request);
  if (!principal.ok()) return respond(MakeErrorResponse(principal.status()));
  if (request.path.starts_with(kTopicsPath)) {
    return ServeTopic(*principal, std::move(request), respond);
  }
  if (request.path == kHubPath || request.path == "/hub/") {
    return ServeHub(*principal, std::move(request), respond);
  }
  respond(http::MakeTextResponse(404, "this port serves /hub and /topics/SUBJECT"));
}

absl::StatusOr<RequestRouter::PrincipalPtr> RequestRouter::AuthenticateRequest(
    const http::Request& request) const {
  SUBGATE_RETURN_IF_ERROR(context_.url_mapper.CheckNotFromPage(request));
  absl::StatusOr<PrincipalPtr> principal = context_.authenticator.Authenticate(
      http::IsProxied(request) ? ListenerType::kProxiedHttp : ListenerType::kHttp,
      {http::FindHeader(request.headers, "Authorization").value_or(""), request.certificate_names});
  // The Host check prevents DNS rebinding, which gives a page no credential.
  if (principal.ok() && (*principal)->name().empty()) {
    SUBGATE_RETURN_IF_ERROR(context_.url_mapper.CheckHostHeader(request));
  }
  return principal;
}

std::optional<std::string> RequestRouter::FindPublishSubject(const http::Request& request) const {
  if (request.method != "POST") return std::nullopt;
  absl::StatusOr<std::string> subject;
  if (request.path.starts_with(kTopicsPath)) {
    subject = GetTopicPathSubject(request);
  } else if (const auto query = http::Form::Parse(request.query);
             query["hub.mode"] == "publish" &&
             http::FindHeader(request.headers, kBallerinaHeader) != "event") {
    subject = context_.url_mapper.MapTopicToPattern(query["hub.topic"]);
  }
  if (!subject.ok() || !CheckHttpSubject(*subject).ok()) return std::nullopt;
  return *subject;
}

void RequestRouter::ServeTopic(const PrincipalPtr& principal, http::Request request,
                               const http::Responder& respond) {
  std::string subject = GetTopicPathSubject(request);
  if (request.method == "GET" || request.method == "HEAD") {
    return respond(ReadTopic(*principal, subject));
  }
  if (request.method != "POST") return respond(MakeMethodNotAllowedResponse("GET, HEAD, POST"));
  const absl::Status status = CheckWritable(*principal, subject);
  if (!status.ok()) return respond(MakeErrorResponse(status));
  const bool counts_receivers = context_.broker.capabilities().counts_receivers;
  publisher_.Publish(principal, {std::move(subject), request.headers, std::move(request.body)},
                     [respond, counts_receivers](const absl::StatusOr<MessageOutcome>& outcome) {
                       respond(MakePublishResponse(outcome, counts_receivers));
                     });
}

http::Response RequestRouter::ReadTopic(const Principal& principal,
                                        const std::string& pattern) const {
  absl::Status status = wire::CheckPattern(pattern);
  if (status.ok()) status = principal.CheckReadAll({&pattern, 1});
  if (!status.ok()) return MakeErrorResponse(status);
  http::Response response = {.headers = {{"Content-Type", "text/plain; charset=utf-8"}}};
  if (const auto latest = content_cache_.FindLatest(pattern)) {
    response = {.headers = latest->headers, .body = latest->body};
  }
  const UrlMapper& url_mapper = context_.url_mapper;
  response.headers.emplace_back("Link",
                                url_mapper.FormatLinkHeader(url_mapper.GetTopicUrl(pattern)));
  // A publisher's HTML or SVG must not run as a page of this origin.
  response.headers.emplace_back("Content-Security-Policy", "sandbox; default-src 'none'");
  response.headers.emplace_back("Cache-Control", "no-cache");
  return response;
}

void RequestRouter::ServeHub(const PrincipalPtr& principal, http::Request request,
                             const http::Responder& respond) {
  if (request.method != "POST") return respond(MakeMethodNotAllowedResponse("POST"));
  const http::Form query = http::Form::Parse(request.query);
  const auto ballerina_kind = http::FindHeader(request.headers, kBallerinaHeader);
  if (query["hub.mode"] == "publish" && ballerina_kind != "event" &&
      (!request.body.empty() || ballerina_kind == "publish")) {
    return ServeHubContent(principal, query["hub.topic"], std::move(request), respond);
  }
  if (request.body.size() > kMaxFormBytes) {
    return respond(http::MakeTextResponse(413, "the form exceeds the limit of 64 KiB"));
  }
  const http::Form form = request.body.empty() ? query : http::Form::Parse(request.body);
  const std::string& mode = form["hub.mode"];
  if (mode == "subscribe" || mode == "unsubscribe") {
    const absl::Status status = hub_.AcceptRequest(form, *principal);
    respond(status.ok() ? http::MakeTextResponse(202, "hub.mode=accepted")
                        : MakeErrorResponse(status));
  } else if (mode == "publish") {
    ServePing(principal, form, ballerina_kind.has_value(), respond);
  } else if (mode == "register") {
    const absl::Status status = context_.url_mapper.MapTopicToPattern(form["hub.topic"]).status();
    respond(status.ok() ? MakeAcceptedResponse() : MakeErrorResponse(status));
  } else if (mode == "deregister") {
    respond(
        http::MakeTextResponse(501, "topics need no registration, so none can be deregistered"));
  } else {
    respond(http::MakeTextResponse(400,
                                   "send an application/x-www-form-urlencoded body whose hub.mode "
                                   "is subscribe, unsubscribe or publish"));
  }
}

void RequestRouter::ServeHubContent(const PrincipalPtr& principal, const std::string& topic,
                                    http::Request request, const http::Responder& respond) {
  const absl::StatusOr<std::string> subject = context_.url_mapper.MapTopicToPattern(topic);
  const absl::Status status = subject.ok() ? CheckWritable(*principal, *subject) : subject.status();
  if (!status.ok()) return respond(MakeErrorResponse(status));
  publisher_.Publish(principal, {*subject, request.headers, std::move(request.body)},
                     MakeBallerinaCallback(respond));
}

void RequestRouter::ServePing(const PrincipalPtr& principal, const http::Form& form,
                              bool is_ballerina, const http::Responder& respond) {
  std::vector<PingRecord> records;
  for (const auto& [name, topic] : form.fields) {
    if (name != "hub.url" && name != "hub.url[]" && name != "hub.topic") continue;
    const absl::StatusOr<std::string> subject = context_.url_mapper.MapTopicToPattern(topic);
    if (!subject.ok()) return respond(MakeErrorResponse(subject.status()));
    absl::Status status = context_.url_mapper.AllowsPublicPing(topic)
                              ? CheckHttpSubject(*subject)
                              : CheckWritable(*principal, *subject);
    if (!status.ok()) return respond(MakeErrorResponse(status));
    status = CheckFetchable(topic);
    // A Ballerina notification for a topic that is not a URL becomes an empty message.
    if (is_ballerina && absl::IsInvalidArgument(status)) {
      return publisher_.Publish(principal, {*subject, {}, ""}, MakeBallerinaCallback(respond));
    }
    if (!status.ok()) return respond(MakeErrorResponse(status));
    records.push_back({.url = topic, .subject = *subject, .owner = principal->name()});
  }
  if (records.empty())
    return respond(http::MakeTextResponse(400, "hub.url or hub.topic is missing"));
  // The response does not wait for the fetch, because a publisher may block until it arrives.
  pings_.Enqueue(std::move(records), [respond, is_ballerina](const absl::Status& status) {
    if (!status.ok()) return respond(MakeErrorResponse(status));
    respond(is_ballerina ? MakeAcceptedResponse() : http::Response{.status = 204});
  });
}

absl::Status RequestRouter::CheckFetchable(const std::string& topic) const {
  const auto url = http::Url::Parse(topic);
  if (url.ok() && !context_.url_mapper.IsLocalTopicUrl(topic)) {
    return context_.address_guard.CheckHost(url->host);
  }
  return MakeInvalidArgumentError(
      "the topic is not an external URL that the hub can fetch; POST its content to "
      "/topics/SUBJECT instead");
}

}  // namespace subgate::websub
