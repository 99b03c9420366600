#include "server/frontends/admin/status_page.h"

#include "admin_page_files.h"
#include "google/protobuf/wrappers.pb.h"
#include "server/frontends/admin/proto_json.h"
#include "server/net/url.h"
#include "server/util/status_macros.h"
#include "subgate/v1/admin.pb.h"

namespace subgate {
namespace {

http::Response MakeContentResponse(const char* media_type, std::string body) {
  return {
      .headers = {{"Content-Type", std::string(media_type) + "; charset=utf-8"},
                  {"Cache-Control", "no-store"},
                  {"Content-Security-Policy",
                   "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
                   "img-src data:; form-action 'none'; frame-ancestors 'none'"}},
      .body = std::move(body)};
}

}  // namespace

StatusPage::StatusPage(AdminServer& admin, Authenticator& authenticator,
                       const StatusReporter& reporter, Clock& clock)
    : admin_(admin),
      authenticator_(authenticator),
      reporter_(reporter),
      clock_(clock),
      tails_(clock) {
  admin_.SetPageHandler([this](http::Request request, http::Responder respond) {
    loop_.Post([this, request = std::move(request), respond = std::move(respond)] {
      respond(HandleRequest(request));
    });
  });
}

StatusPage::~StatusPage() { admin_.SetPageHandler({}); }

http::Response StatusPage::HandleRequest(const http::Request& request) {
  absl::StatusOr<http::Response> response = RouteRequest(request);
  return response.ok() ? *std::move(response) : http::MakeErrorResponse(response.status());
}

absl::StatusOr<http::Response> StatusPage::RouteRequest(const http::Request& request) {
  const absl::StatusOr<std::shared_ptr<Principal>> principal = authenticator_.Authenticate(
      http::IsProxied(request) ? ListenerType::kProxiedAdmin : ListenerType::kAdmin,
      {.authorization = http::FindHeader(request.headers, "Authorization").value_or("")});
  SUBGATE_RETURN_IF_ERROR(principal.status());
  // An anonymous caller is trusted because it is local. Checking Host prevents DNS rebinding.
  if ((*principal)->name().empty() && !http::IsAddressedDirectly(request)) {
    return absl::PermissionDeniedError("open the status page as localhost or by IP address");
  }
  if (request.path == "/") return MakeContentResponse("text/html", page::kIndexHtml);
  if (request.path == "/status.css") return MakeContentResponse("text/css", page::kStatusCss);
  if (request.path == "/status.js") return MakeContentResponse("text/javascript", page::kStatusJs);
  if (!request.path.starts_with("/api/")) {
    return absl::NotFoundError("the admin port serves /, /metrics, /healthz and /readyz");
  }
  // Prevents cross-site requests: a custom header requires a CORS preflight, which always fails.
  if (!http::FindHeader(request.headers, "Subgate-Page")) {
    return absl::PermissionDeniedError(
        "/api/ requires the Subgate-Page header and is only for the status page; use AdminService");
  }
  absl::StatusOr<std::string> json = HandleApiCall(request, *principal);
  SUBGATE_RETURN_IF_ERROR(json.status());
  return MakeContentResponse("application/json", *std::move(json));
}

absl::StatusOr<std::string> StatusPage::HandleApiCall(const http::Request& request,
                                                      const std::shared_ptr<Principal>& principal) {
  const http::Form query = http::Form::Parse(request.query);
  if (request.path == "/api/status") {
    v1::GetStatusResponse status;
    SUBGATE_RETURN_IF_ERROR(principal->CheckAdmin());
    SUBGATE_RETURN_IF_ERROR(reporter_.GetStatus(status));
    return ToJson(status);
  }
  if (request.path == "/api/tail/open") {
    const absl::StatusOr<std::string> id = tails_.Open(principal, query["subject"]);
    SUBGATE_RETURN_IF_ERROR(id.status());
    if (!idle_check_scheduled_) ScheduleIdleCheck();
    google::protobuf::StringValue value;
    value.set_value(*id);
    return ToJson(value);
  }
  if (request.path == "/api/tail/poll") return tails_.Poll(*principal, query["id"]);
  if (request.path != "/api/tail/close") return absl::NotFoundError("unknown /api/ route");
  tails_.Close(*principal, query["id"]);
  return "{}";
}

void StatusPage::ScheduleIdleCheck() {
  idle_check_scheduled_ = true;
  clock_.After(TailRegistry::kIdleTimeout / 4, [this, executor = loop_.executor()] {
    executor([this] {
      idle_check_scheduled_ = false;
      if (tails_.CloseIdleTails()) ScheduleIdleCheck();
    });
  });
}

}  // namespace subgate
