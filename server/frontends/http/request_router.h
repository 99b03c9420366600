// Authenticates the requests to the HTTP port and serves them by path: /, /hub, /topics/SUBJECT and
// /callbacks/TOKEN.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/frontends/http/content_cache.h"
#include "server/frontends/http/content_publisher.h"
#include "server/frontends/http/follower.h"
#include "server/frontends/http/hub.h"
#include "server/frontends/http/ping_queue.h"
#include "server/net/server.h"

namespace subgate::websub {

// Used only on the event loop.
class RequestRouter {
 public:
  RequestRouter(Context& context, Hub& hub, ContentPublisher& publisher, PingQueue& pings,
                ContentCache& content_cache, Follower& follower)
      : context_(context),
        hub_(hub),
        publisher_(publisher),
        pings_(pings),
        content_cache_(content_cache),
        follower_(follower) {}

  // Rejects a request before its body is read, if its headers show that ServeRequest() would.
  http::Admission AdmitRequest(const http::Request& request) const;
  void ServeRequest(http::Request request, const http::Responder& respond);

 private:
  using PrincipalPtr = std::shared_ptr<Principal>;

  absl::StatusOr<PrincipalPtr> AuthenticateRequest(const http::Request& request) const;
  // Returns the subject that `request` publishes its body to, if its target names a valid one.
  std::optional<std::string> FindPublishSubject(const http::Request& request) const;

  void ServeTopic(const PrincipalPtr& principal, http::Request request,
                  const http::Responder& respond);
  http::Response ReadTopic(const Principal& principal, const std::string& pattern) const;

  void ServeHub(const PrincipalPtr& principal, http::Request request,
                const http::Responder& respond);
  // Serves `hub.mode=publish` in the query, with the content as the body.
  void ServeHubContent(const PrincipalPtr& principal, const std::string& topic,
                       http::Request request, const http::Responder& respond);
  // Serves `hub.mode=publish` in a form, which asks the hub to fetch the topics.
  void ServePing(const PrincipalPtr& principal, const http::Form& form, bool is_ballerina,
                 const http::Responder& respond);
  absl::Status CheckFetchable(const std::string& topic) const;

  Context& context_;
  Hub& hub_;
  ContentPublisher& publisher_;
  PingQueue& pings_;
  ContentCache& content_cache_;
  Follower& follower_;
};

}  // namespace subgate::websub
