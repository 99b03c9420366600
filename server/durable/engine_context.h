// The root object of the delivery state machine. A backend creates one over its DurableStorage, and
// passes it to Admit(), Subscribe(), ApplyAckChanges() and CollectMetrics().
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/broker/backend_options.h"
#include "server/durable/backlog_limiter.h"
#include "server/durable/catalog.h"
#include "server/durable/confirmation_tracker.h"
#include "server/durable/engine_state.h"
#include "server/durable/storage.h"
#include "server/durable/subject_index.h"

namespace subgate::durable {

class EngineContext {
 public:
  // `state` and `storage` must outlive it. The constructor does not call `storage`.
  EngineContext(BackendOptions options, EngineState& state, DurableStorage& storage);

  const BackendOptions& options() const { return options_; }
  EngineState& state() const { return state_; }
  DurableStorage& storage() const { return storage_; }
  const SubjectIndex& subject_index() const { return subject_index_; }
  Catalog& catalog() SUBGATE_ENGINE_LOCKED { return catalog_; }
  BacklogLimiter& backlog_limiter() SUBGATE_ENGINE_LOCKED { return backlog_limiter_; }
  ConfirmationTracker& confirmations() SUBGATE_ENGINE_LOCKED { return confirmations_; }

  // Returns up to `limit` durables whose names sort after `after`.
  std::vector<DurablePtr> ListDurables(std::string_view after, size_t limit)
      ABSL_LOCKS_EXCLUDED(engine_mutex);
  // Calls `visit` without the lock for each durable, in name order. It holds the lock only to list
  // a page, so durables that are created or deleted meanwhile may or may not be visited.
  void ForEachDurable(absl::FunctionRef<void(const DurablePtr&)> visit)
      ABSL_LOCKS_EXCLUDED(engine_mutex);

 private:
  const BackendOptions options_;
  EngineState& state_;
  DurableStorage& storage_;
  SubjectIndex subject_index_;
  ConfirmationTracker confirmations_ SUBGATE_ENGINE_GUARDED;
  Catalog catalog_ SUBGATE_ENGINE_GUARDED;
  BacklogLimiter backlog_limiter_ SUBGATE_ENGINE_GUARDED;
};

}  // namespace subgate::durable
