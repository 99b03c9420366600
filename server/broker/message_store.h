// The interface through which the publish pipeline stores messages for durable subscriptions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/broker/batch.h"
#include "server/broker/publish.h"

namespace subgate {

// The reservation of capacity for one batch in the backlogs that it matches. Destroying it releases
// the capacity. It must not outlive its MessageStore.
class Admission {
 public:
  // The store's own state.
  class Plan {
   public:
    virtual ~Plan() = default;
  };

  Admission() = default;
  Admission(std::unique_ptr<Plan> plan, std::vector<int32_t> durable_counts)
      : plan_(std::move(plan)), durable_counts_(std::move(durable_counts)) {}

  // True if no durable matches and no confirmation is awaited, so the batch needs no Store().
  bool empty() const { return plan_ == nullptr; }
  // The number of durables that store the batch's message at `index`.
  int32_t durable_count(size_t index) const {
    return durable_counts_.empty() ? 0 : durable_counts_[index];
  }

  std::unique_ptr<Plan> TakePlan() && { return std::move(plan_); }

 private:
  std::unique_ptr<Plan> plan_;
  std::vector<int32_t> durable_counts_;
};

// Thread-safe. Neither method blocks or runs a callback, so the caller may hold a lock. Callbacks
// run with no lock of the store held, and must not block.
class MessageStore {
 public:
  using OnStored = std::function<void(absl::Status)>;
  using OnConfirmed = std::function<void(std::vector<Confirmation>)>;

  virtual ~MessageStore() = default;

  // Matches `batch`, and checks the backlog limits, the store's health and `options.wait_for`, but
  // not `options.require`. If nothing matches, it takes no exclusive lock and allocates nothing.
  virtual absl::StatusOr<Admission> Admit(const Batch& batch, const PublishOptions& options) = 0;

  // Stores the batch of `admission` and the concatenated `fingerprints` of its ids atomically.
  //
  // Batches are stored in call order, and their `on_stored` callbacks run in that order. A call
  // with an empty admission and batch is thus a barrier for all earlier ones. If the publish has a
  // `wait_for` and `on_stored` received OK, `on_confirmed` runs once afterwards. Otherwise it never
  // runs. Returns kPause if much data is waiting to be written.
  virtual Flow Store(Admission admission, Batch batch, std::string fingerprints, OnStored on_stored,
                     OnConfirmed on_confirmed) = 0;
};

}  // namespace subgate
