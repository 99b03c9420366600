#include "server/durable/engine_context.h"

#include <utility>

namespace subgate::durable {

EngineContext::EngineContext(BackendOptions options, EngineState& state, DurableStorage& storage)
    : options_(std::move(options)),
      state_(state),
      storage_(storage),
      confirmations_(state, storage),
      catalog_(options_, {state, storage, confirmations_}, subject_index_),
      backlog_limiter_(options_.max_backlog_bytes, state, catalog_) {}

std::vector<DurablePtr> EngineContext::ListDurables(std::string_view after, size_t limit) {
  std::vector<DurablePtr> page;
  const EngineLock lock(state_);
  const Catalog::DurablesByName& durables = catalog_.durables();
  for (auto next = durables.upper_bound(after); next != durables.end(); ++next) {
    if (page.size() == limit) break;
    page.push_back(next->second);
  }
  return page;
}

void EngineContext::ForEachDurable(absl::FunctionRef<void(const DurablePtr&)> visit) {
  constexpr size_t kPageSize = 256;
  std::vector<DurablePtr> page = ListDurables("", kPageSize);
  while (!page.empty()) {
    for (const DurablePtr& durable : page) visit(durable);
    page = ListDurables(page.back()->name(), kPageSize);
  }
}

}  // namespace subgate::durable
