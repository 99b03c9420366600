#include "server/frontends/admin/admin_server.h"

#include <optional>
#include <utility>

#include "prometheus/text_serializer.h"
#include "server/util/descriptor_budget.h"

namespace subgate {
namespace {

// Returns the response for a method that the admin port does not serve.
std::optional<http::Response> CheckMethod(const http::Request& request) {
  if (request.method == "GET" || request.method == "HEAD") return std::nullopt;
  http::Response response = http::MakeTextResponse(405, "the admin port serves only GET and HEAD");
  response.headers.emplace_back("Allow", "GET, HEAD");
  return response;
}

}  // namespace

absl::StatusOr<std::unique_ptr<AdminServer>> AdminServer::Start(const std::string& listen_address,
                                                                const metrics::Registry& metrics) {
  std::unique_ptr<AdminServer> admin(new AdminServer(metrics));
  auto server = http::Server::Start(
      {.listen = listen_address,
       .max_body_bytes = 4096,
       .max_connections = GetDescriptorBudget().admin_connections,
       .admit_request =
           [](const http::Request& request) { return http::Admission{CheckMethod(request)}; }},
      admin->loop_, std::bind_front(&AdminServer::HandleRequest, admin.get()));
  if (!server.ok()) return server.status();
  admin->server_ = *std::move(server);
  return admin;
}

void AdminServer::SetReadinessCheck(std::function<absl::Status()> check) {
  loop_.RunAndWait([&] { readiness_check_ = std::move(check); });
}

void AdminServer::SetPageHandler(http::RequestHandler handler) {
  loop_.RunAndWait([&] { page_handler_ = std::move(handler); });
}

void AdminServer::HandleRequest(http::Request request, http::Responder respond) {
  if (std::optional<http::Response> rejection = CheckMethod(request)) {
    respond(*std::move(rejection));
  } else if (request.path == "/healthz") {
    respond(http::MakeTextResponse(200, "ok"));
  } else if (request.path == "/readyz") {
    const absl::Status status = readiness_check_();
    respond(status.ok() ? http::MakeTextResponse(200, "ready")
                        : http::MakeTextResponse(503, std::string(status.message())));
  } else if (request.path == "/metrics") {
    EnqueueScrape(std::move(respond));
  } else if (page_handler_) {
    page_handler_(std::move(request), std::move(respond));
  } else {
    respond(http::MakeTextResponse(503, "the gateway is starting or stopping"));
  }
}

void AdminServer::EnqueueScrape(http::Responder respond) {
  const Lock lock(mutex_);
  pending_scrapes_.push_back(std::move(respond));
  if (pending_scrapes_.size() == 1) scrape_loop_.Post([this] { ServePendingScrapes(); });
}

// All scrapes that arrived during the previous collection share the next one.
void AdminServer::ServePendingScrapes() {
  std::vector<http::Responder> scrapes;
  {
    const Lock lock(mutex_);
    scrapes.swap(pending_scrapes_);
  }
  const http::Response response = {
      .headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}},
      .body = prometheus::TextSerializer().Serialize(metrics_.Collect())};
  // Waiting for the server's loop keeps copies of the body from accumulating in its queue.
  for (const http::Responder& respond : scrapes) loop_.RunAndWait([&] { respond(response); });
}

}  // namespace subgate
