#include "server/config/backend_factory.h"

#include <csignal>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/backends/nats/nats_broker.h"
#include "server/backends/nats/url.h"
#include "server/util/log.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate {
namespace {

// The signals are blocked until the server has started.
bool IsStopSignalPending() {
  sigset_t pending;
  return sigpending(&pending) == 0 &&
         (sigismember(&pending, SIGTERM) == 1 || sigismember(&pending, SIGINT) == 1);
}

// Returns the first durable in the data directory that has a message or a dead letter.
absl::StatusOr<std::optional<DurableInfo>> FindDurableWithBacklog(const BackendOptions& options,
                                                                  const Environment& environment) {
  // This broker's metrics must not appear beside the NATS backend's. The clock's timers refer to
  // them, so the clock is destroyed first.
  metrics::Registry unexported_metrics;
  const std::unique_ptr<Clock> clock = NewSystemClock();
  const auto broker = OpenEmbeddedBroker(
      options, {*clock, environment.memory, unexported_metrics, environment.limits});
  if (!broker.ok()) return broker.status();
  for (std::string after;;) {
    const auto page = (*broker)->durables().List(after, 1000);
    if (!page.ok()) return page.status();
    if (page->empty()) return std::nullopt;
    for (const DurableInfo& durable : *page) {
      if (durable.backlog_count + durable.dead_letter_count > 0) return durable;
    }
    after = page->back().config.name;
  }
}

// The NATS backend would never deliver messages that an earlier run stored in the data directory.
absl::Status CheckNoLocalBacklog(const BackendOptions& options, const Environment& environment) {
  std::error_code ignored;
  if (options.data_dir.empty() || !std::filesystem::exists(options.data_dir + "/FORMAT", ignored)) {
    return absl::OkStatus();
  }
  const absl::StatusOr<std::optional<DurableInfo>> found =
      FindDurableWithBacklog(options, environment);
  if (!found.ok()) {
    return wire::WithPrefix(
        "cannot tell whether the data directory still holds a backlog, which NATS would not "
        "deliver; give this gateway a --data-dir of its own. The cause: ",
        found.status());
  }
  if (!found->has_value()) return absl::OkStatus();
  const DurableInfo& durable = **found;
  return absl::FailedPreconditionError(absl::StrCat(
      "the data directory ", wire::Quote(options.data_dir), " still holds ", durable.backlog_count,
      " messages and ", durable.dead_letter_count, " dead letters of the durable ",
      wire::Quote(durable.config.name),
      ", which NATS would not deliver. To drain it, start without --nats-url, stop the publishers, "
      "and let consumers run until `subgate durable list` shows no backlog and no dead letter. To "
      "abandon it, pass another --data-dir"));
}

}  // namespace

Value BindNatsUrls(std::vector<std::string>& urls) {
  const auto parse = [&urls](const Value::Texts& texts) {
    std::vector<std::string> parsed_urls;
    for (const std::string& text : texts) {
      for (const absl::string_view url : absl::StrSplit(text, ',')) {
        parsed_urls.emplace_back(url);
        absl::Status status = nats::Url::Parse(parsed_urls.back()).status();
        if (!status.ok()) return status;
      }
    }
    urls = std::move(parsed_urls);
    return absl::OkStatus();
  };
  const auto format = [&urls] {
    Value::Texts origins;
    for (const std::string& url : urls) origins.push_back(nats::Url::Parse(url)->Origin());
    return origins;
  };
  return {.kind = Value::Kind::kRepeated, .placeholder = "URL", .parse = parse, .format = format};
}

absl::Status CheckNatsSettings(const nats::ConnectionOptions& nats) {
  if (nats.urls.empty() && !(nats.credentials_file + nats.tls_ca + nats.tls_cert).empty()) {
    return absl::InvalidArgumentError("the other --nats-* settings need --nats-url");
  }
  if (nats.tls_cert.empty() != nats.tls_key.empty()) {
    return absl::InvalidArgumentError("--nats-tls-cert and --nats-tls-key need each other");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Broker>> OpenBackend(const BackendOptions& embedded,
                                                    const nats::ConnectionOptions& nats,
                                                    const Environment& environment,
                                                    std::function<void()> store_lost) {
  if (nats.urls.empty()) {
    Log(LogLevel::kInfo, "opening the data directory ", wire::Quote(embedded.data_dir));
    return OpenEmbeddedBroker(embedded, environment);
  }
  if (absl::Status status = CheckNoLocalBacklog(embedded, environment); !status.ok()) {
    return status;
  }
  Log(LogLevel::kInfo, "connecting to NATS, which must be 2.11 or later, with JetStream");
  return nats::OpenBroker(
      {.connection = nats, .backend = embedded, .store_lost = std::move(store_lost)}, environment,
      IsStopSignalPending);
}

}  // namespace subgate
