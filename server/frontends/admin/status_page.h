// The status page: its static files, and the /api/ routes that its script calls.
#pragma once

#include <memory>

#include "server/auth/authenticator.h"
#include "server/frontends/admin/admin_server.h"
#include "server/frontends/admin/status_reporter.h"
#include "server/frontends/admin/tail_registry.h"

namespace subgate {

// Is the page handler of `admin` for as long as it exists. It has its own loop, so that a slow
// report does not delay the probes.
class StatusPage {
 public:
  StatusPage(AdminServer& admin, Authenticator& authenticator, const StatusReporter& reporter,
             Clock& clock);
  ~StatusPage();

 private:
  http::Response HandleRequest(const http::Request& request);
  absl::StatusOr<http::Response> RouteRequest(const http::Request& request);
  absl::StatusOr<std::string> HandleApiCall(const http::Request& request,
                                            const std::shared_ptr<Principal>& principal);
  void ScheduleIdleCheck();

  AdminServer& admin_;
  Authenticator& authenticator_;
  const StatusReporter& reporter_;
  Clock& clock_;
  TailRegistry tails_;
  bool idle_check_scheduled_ = false;
  EventLoop loop_;  // Declared last, so that it stops first.
};

}  // namespace subgate
