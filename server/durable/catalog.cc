#include "server/durable/catalog.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/durable/config.h"
#include "server/router/pattern_memory.h"
#include "server/util/check.h"
#include "server/util/random.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::durable {
namespace {

// Empty `patterns` stand for a durable that does not exist.
size_t EstimateDurableMemory(const std::vector<std::string>& patterns) {
  // Most of this is the durable's series in a response of /metrics.
  constexpr size_t kDurableBytes = 4096;
  return patterns.empty() ? 0 : kDurableBytes + EstimatePatternMemory(patterns);
}

}  // namespace

absl::Status MakeDurableNotFoundError(std::string_view name) {
  return wire::Error(wire::Reason::kDurableNotFound,
                     absl::StrCat("there is no durable subscription ", wire::Quote(name),
                                  "; create it, or subscribe to it with subjects"));
}

absl::StatusOr<DurablePtr> Catalog::GetDurable(DurableRef durable) const {
  const auto entry = durables_by_name_.find(durable.name);
  if (entry == durables_by_name_.end()) return MakeDurableNotFoundError(durable.name);
  SUBGATE_RETURN_IF_ERROR(CheckOwner(entry->second->config(), durable.required_owner));
  return entry->second;
}

Durable* Catalog::FindByToken(uint32_t token) const {
  const auto entry = durables_by_token_.find(token);
  return entry == durables_by_token_.end() ? nullptr : entry->second;
}

size_t Catalog::CountOwnedBy(const std::string& owner) const {
  const auto entry = counts_by_owner_.find(owner);
  return entry == counts_by_owner_.end() ? 0 : entry->second;
}

DurablePtr Catalog::LoadDurable(uint32_t id, SettingsRow settings, const CountsRow& counts) {
  DurablePtr durable =
      std::make_shared<Durable>(id, std::move(settings), counts, /*saved=*/true, dependencies_);
  if (!durable->deleted()) {
    AddToIndexes(durable);
    durables_by_token_[durable->token()] = durable.get();
  }
  UpdateDurable(*durable);
  return durable;
}

absl::StatusOr<DurablePtr> Catalog::CreateDurable(const DurableConfig& config) {
  SUBGATE_CHECK(!durables_by_name_.contains(config.name));
  SUBGATE_RETURN_IF_ERROR(dependencies_.storage.CheckAvailable());
  if (durables_by_name_.size() >= options_.max_durables) {
    return wire::Error(wire::Reason::kLimitReached,
                       absl::StrCat("the gateway is at its limit of ", options_.max_durables,
                                    " durable subscriptions; delete some"));
  }
  SUBGATE_RETURN_IF_ERROR(CheckMemoryLimit({}, config.patterns));
  DurablePtr durable = std::make_shared<Durable>(next_id_, SettingsRow{.config = config},
                                                 CountsRow(), /*saved=*/false, dependencies_);
  ++next_id_;
  AddToIndexes(durable);
  RenewToken(*durable);
  return durable;
}

absl::Status Catalog::UpdateConfig(const DurablePtr& durable, DurableConfig config) {
  const DurableConfig& old_config = durable->config();
  SUBGATE_RETURN_IF_ERROR(CheckMemoryLimit(old_config.patterns, config.patterns));
  ReplacePatterns(durable, old_config.patterns, config.patterns);
  if (config.owner != old_config.owner) {
    DecrementOwnedCount(old_config.owner);
    ++counts_by_owner_[config.owner];
    durable->EndAllConsumers(wire::Error(wire::Reason::kRightsChanged,
                                         "the durable subscription " + wire::Quote(config.name) +
                                             " has a new owner; subscribe again"));
  }
  durable->SetConfig(std::move(config));
  UpdateDurable(*durable);
  return absl::OkStatus();
}

void Catalog::RenewToken(Durable& durable) {
  uint32_t token = 0;
  while (token == 0 || durables_by_token_.contains(token)) {
    token = static_cast<uint32_t>(GenerateSecureRandom());
  }
  durables_by_token_.erase(durable.token());
  durables_by_token_[token] = &durable;
  durable.SetToken(token);
  UpdateDurable(durable);
}

void Catalog::DeleteDurable(const DurablePtr& durable) {
  SUBGATE_CHECK(!durable->deleted());
  durable->MarkDeleted();
  ReplacePatterns(durable, durable->config().patterns, {});
  DecrementOwnedCount(durable->config().owner);
  durables_by_token_.erase(durable->token());
  durables_by_name_.erase(durable->name());
  durable->EndAllConsumers(wire::Error(
      wire::Reason::kDurableNotFound,
      "the durable subscription " + wire::Quote(durable->name()) + " has been deleted"));
  UpdateDurable(*durable);
}

void Catalog::AddToIndexes(const DurablePtr& durable) {
  durables_by_name_.emplace(durable->name(), durable);
  ++counts_by_owner_[durable->config().owner];
  ReplacePatterns(durable, {}, durable->config().patterns);
}

absl::Status Catalog::CheckMemoryLimit(const std::vector<std::string>& old_patterns,
                                       const std::vector<std::string>& new_patterns) const {
  const size_t new_bytes =
      memory_bytes_ - EstimateDurableMemory(old_patterns) + EstimateDurableMemory(new_patterns);
  // A change that does not increase the usage is allowed even above the limit.
  if (new_bytes <= std::max(memory_bytes_, options_.table_bytes)) return absl::OkStatus();
  return MakeTableFullError("durable subscriptions", options_.table_bytes, "delete some");
}

void Catalog::ReplacePatterns(const DurablePtr& durable,
                              const std::vector<std::string>& old_patterns,
                              const std::vector<std::string>& new_patterns) {
  if (old_patterns == new_patterns) return;
  memory_bytes_ -= EstimateDurableMemory(old_patterns);
  memory_bytes_ += EstimateDurableMemory(new_patterns);
  subject_index_.ReplacePatterns(durable, old_patterns, new_patterns);
}

void Catalog::DecrementOwnedCount(const std::string& owner) {
  const auto entry = counts_by_owner_.find(owner);
  SUBGATE_CHECK(entry != counts_by_owner_.end());
  --entry->second;
  if (entry->second == 0) counts_by_owner_.erase(entry);
}

void Catalog::UpdateDurable(Durable& durable) { durable.Update(dependencies_.state.clock().Now()); }

}  // namespace subgate::durable
