// subgate status
#include <google/protobuf/util/json_util.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/command.h"
#include "client/cli/text.h"
#include "client/cli/websub_rows.h"
#include "client/cpp/src/admin_call.h"
#include "client/cpp/src/proto_time.h"
#include "subgate/v1/admin.pb.h"

namespace subgate::cli {
namespace {

template <typename Row>
std::string FormatOldestAge(const Row& row) {
  return row.has_oldest_age() ? FormatElapsed(client::FromProto(row.oldest_age())) : "-";
}

std::string FormatLatency(bool known, double seconds) {
  return known ? FormatElapsed(absl::Seconds(seconds)) : "-";
}

std::string FormatSummary(const v1::GetStatusResponse& status) {
  const v1::ActivitySample& latest = *status.activity().rbegin();
  return FormatTable({
      {"Version", status.version()},
      {"Up", absl::FormatDuration(absl::Seconds(status.uptime().seconds()))},
      {"Messages a second",
       absl::StrFormat("%.0f in, %.0f out, %.0f dropped", latest.received_per_second(),
                       latest.sent_per_second(), latest.dropped_per_second())},
      {"Errors a second", absl::StrFormat("%.0f", latest.errors_per_second())},
      {"Request latency",
       absl::StrCat("p50 ",
                    FormatLatency(latest.has_request_p50_seconds(), latest.request_p50_seconds()),
                    ", p99 ",
                    FormatLatency(latest.has_request_p99_seconds(), latest.request_p99_seconds()))},
      {"Disk commit latency",
       "p99 " + FormatLatency(latest.has_commit_p99_seconds(), latest.commit_p99_seconds())},
      {"Buffers",
       FormatBytes(status.buffered_bytes()) + " of " + FormatBytes(status.memory_budget_bytes())},
  });
}

std::string FormatSubscriptionTable(const v1::GetStatusResponse& status) {
  TableRows rows = {{"SUBJECTS", "QUEUE", "CLIENT", "BUFFERED", "OLDEST"}};
  for (const v1::LiveSubscription& row : status.subscriptions()) {
    rows.push_back({absl::StrJoin(row.subjects(), " "),
                    row.queue_group().empty() ? "-" : row.queue_group(), row.peer(),
                    FormatBytes(row.buffered_bytes()), FormatOldestAge(row)});
  }
  return FormatTable(rows);
}

std::string FormatDurableTable(const v1::GetStatusResponse& status) {
  TableRows rows = {{"NAME", "SUBJECTS", "BACKLOG", "OLDEST", "IN FLIGHT", "CONSUMERS", "DEAD"}};
  for (const v1::Durable& row : status.durables()) {
    rows.push_back({row.config().name(), absl::StrJoin(row.config().subjects(), " "),
                    absl::StrCat(row.backlog_count()), FormatOldestAge(row),
                    absl::StrCat(row.in_flight_count()), absl::StrCat(row.consumer_count()),
                    absl::StrCat(row.dead_letter_count())});
  }
  return FormatTable(rows);
}

std::string FormatBridgeTable(const v1::GetStatusResponse& status) {
  TableRows rows = {{"NAME", "SERVER", "STATE", "IN", "OUT", "FAILED", "LAST ERROR"}};
  for (const v1::Bridge& row : status.bridges()) {
    rows.push_back({row.name(), row.server(), FormatState(row), absl::StrCat(row.in_count()),
                    absl::StrCat(row.out_count()), absl::StrCat(row.failed_count()),
                    row.last_error().empty() ? "-" : row.last_error()});
  }
  return FormatTable(rows);
}

template <typename Items>
std::string FormatWebSubTable(const Items& items) {
  TableRows rows = {GetWebSubHeadings()};
  for (const auto& item : items) rows.push_back(ToTableRow(item));
  return FormatTable(rows);
}

std::string FormatSection(const char* noun, int64_t total, int shown, const std::string& table) {
  return absl::StrCat("\n", FormatCount(total, noun),
                      shown < total ? absl::StrCat(", the ", shown, " furthest behind") : "", "\n",
                      shown > 0 ? table : "");
}

absl::Status ShowStatus(Session& session) {
  const absl::StatusOr<std::unique_ptr<client::Client>> client = session.Connect();
  if (!client.ok()) return client.status();
  const absl::StatusOr<v1::GetStatusResponse> status =
      client::CallAdmin<v1::GetStatusResponse>(**client, "GetStatus", v1::GetStatusRequest());
  if (!status.ok()) return status.status();
  if (status->activity().empty()) return absl::InternalError("the gateway reported no activity");
  if (session.json()) {
    std::string json;
    google::protobuf::util::JsonPrintOptions options;
    options.preserve_proto_field_names = true;
    const auto printed = google::protobuf::util::MessageToJsonString(*status, &json, options);
    if (!printed.ok()) return absl::InternalError(printed.ToString());
    session.output().Print(json + "\n");
    return absl::OkStatus();
  }
  session.output().Print(
      absl::StrCat(FormatSummary(*status),
                   FormatSection("subscription", status->subscription_count(),
                                 status->subscriptions_size(), FormatSubscriptionTable(*status)),
                   FormatSection("durable", status->durable_count(), status->durables_size(),
                                 FormatDurableTable(*status)),
                   FormatSection("HTTP callback", status->callback_count(),
                                 status->callbacks_size(), FormatWebSubTable(status->callbacks())),
                   FormatSection("followed URL", status->follow_count(), status->follows_size(),
                                 FormatWebSubTable(status->follows())),
                   FormatSection("bridge", status->bridges_size(), status->bridges_size(),
                                 FormatBridgeTable(*status))));
  return absl::OkStatus();
}

}  // namespace

void AddStatus(Command& root) {
  root.AddSubcommand("status", "Show rates, subscriptions, durables, WebSub and bridges")
      .SetAction(ShowStatus);
}

}  // namespace subgate::cli
