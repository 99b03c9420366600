// The admin port: /healthz, /readyz, /metrics, and the routes of the status page.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/metrics/registry.h"
#include "server/net/server.h"
#include "server/util/event_loop.h"
#include "server/util/mutex.h"

namespace subgate {

// The probes run on the server's own loop, and scrapes on a second one, so that neither a busy
// frontend nor a slow scrape delays a probe. Thread-safe.
class AdminServer {
 public:
  // `metrics` must outlive the server. /readyz fails until SetReadinessCheck() is called.
  static absl::StatusOr<std::unique_ptr<AdminServer>> Start(const std::string& listen_address,
                                                            const metrics::Registry& metrics);

  // IP:PORT, with the port that the kernel chose.
  const std::string& address() const { return server_->address(); }

  // The two functions run on the probes' loop, and must not block. The previous function is not
  // called after its setter returns.
  void SetReadinessCheck(std::function<absl::Status()> check);
  // `handler` serves all other paths.
  void SetPageHandler(http::RequestHandler handler);

 private:
  explicit AdminServer(const metrics::Registry& metrics) : metrics_(metrics) {}

  void HandleRequest(http::Request request, http::Responder respond);
  void EnqueueScrape(http::Responder respond);
  void ServePendingScrapes();

  const metrics::Registry& metrics_;
  // Only `loop_` uses these two.
  std::function<absl::Status()> readiness_check_ = [] {
    return absl::UnavailableError("starting");
  };
  http::RequestHandler page_handler_;

  Mutex mutex_;
  std::vector<http::Responder> pending_scrapes_ ABSL_GUARDED_BY(mutex_);

  EventLoop loop_;
  EventLoop scrape_loop_;  // Uses `loop_`, so it must stop first.
  std::unique_ptr<http::Server> server_;
};

}  // namespace subgate
