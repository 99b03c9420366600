#include "server/frontends/http/callback_durables.h"

#include "server/util/status_macros.h"

namespace subgate::websub {

absl::Status EnsureCallbackDurable(Broker& broker, const Options& options,
                                   const CallbackRecord& record) {
  const DurableConfig config = {.name = record.ComputeId(),
                                .patterns = {record.pattern},
                                .ack_wait = options.timeout + absl::Minutes(1),
                                // RetryPolicy decides on dead letters. Only crashes count here.
                                .max_attempts = 1000,
                                .max_backlog_bytes = options.max_backlog_bytes,
                                .drop_oldest = true,
                                .ordered = record.concurrency == 1,
                                .callback = true};
  Durables& durables = broker.durables();
  const absl::StatusOr<DurableInfo> existing = durables.Get(config.name);
  if (!existing.ok() || !existing->config.callback) return durables.Create(config).status();
  if (existing->config.ordered == config.ordered) return absl::OkStatus();
  const auto set_ordering = [&](DurableConfig& current) { current.ordered = config.ordered; };
  return durables.Update(config.name, set_ordering).status();
}

absl::Status DeleteOrphanedDurable(Broker& broker, const Options& options, const std::string& id) {
  MetadataStore& store = broker.metadata_store();
  const std::string key = kCallbackKeyPrefix + id;
  auto record = store.Get(key);
  if (!record.ok() || record->has_value()) return record.status();
  const absl::StatusOr<DurableInfo> durable = broker.durables().Get(id);
  if (!durable.ok())
    return absl::IsNotFound(durable.status()) ? absl::OkStatus() : durable.status();
  if (!durable->config.callback) return absl::OkStatus();
  SUBGATE_RETURN_IF_ERROR(broker.durables().Delete(id));
  if (!store.shared()) return absl::OkStatus();

  // Another gateway may have stored a record since the first read. If it stores one after this
  // second read, it creates the durable subscription itself.
  record = store.Get(key);
  if (!record.ok() || !record->has_value()) return record.status();
  return EnsureCallbackDurable(broker, options, CallbackRecord::Decode(**record));
}

std::vector<std::string> ListCallbackDurables(Durables& durables) {
  std::vector<std::string> names;
  std::string last_name;
  while (true) {
    const auto page = durables.List(last_name, 1000);
    if (!page.ok() || page->empty()) return names;
    last_name = page->back().config.name;
    for (const DurableInfo& durable : *page) {
      if (durable.config.callback) names.push_back(durable.config.name);
    }
  }
}

}  // namespace subgate::websub
