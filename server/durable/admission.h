// Admission control for stored publishes: it matches a batch to durables, enforces the backlog
// limits and reserves the capacity.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/broker/message_store.h"
#include "server/durable/engine_context.h"
#include "server/durable/subject_index.h"

namespace subgate::durable {

// Implements MessageStore::Admit(). A non-empty result holds an AdmissionPlan.
absl::StatusOr<Admission> Admit(EngineContext& engine, const Batch& batch,
                                const PublishOptions& options) ABSL_LOCKS_EXCLUDED(engine_mutex);

// The durables that store one batch, and the confirmations that its publisher waits for.
class AdmissionPlan final : public Admission::Plan {
 public:
  AdmissionPlan(EngineContext& engine, std::vector<SubjectMatch> matches,
                size_t unshared_durable_count)
      : engine_(engine),
        matches_(std::move(matches)),
        unshared_durable_count_(unshared_durable_count) {}
  // Acquires the engine lock if it still has a reservation.
  ~AdmissionPlan() override;

  const std::vector<SubjectMatch>& matches() const { return matches_; }
  size_t unshared_durable_count() const { return unshared_durable_count_; }
  bool empty() const { return matches_.empty() && awaited_.empty(); }

  // Selects the confirmations of `wait_for`, ordered by message and then by durable name.
  absl::Status PlanConfirmations(const WaitFor& wait_for, const PublisherState* publisher,
                                 size_t batch_size) SUBGATE_ENGINE_LOCKED;
  // Reserves the batch's bytes in each durable, or returns BACKLOG_FULL and reserves nothing.
  absl::Status ReserveCapacity() SUBGATE_ENGINE_LOCKED;

  // Releases the reservations of `plans`. The storage calls this after every commit.
  static void ReleaseCapacity(EngineContext& engine,
                              std::span<AdmissionPlan* const> plans) SUBGATE_ENGINE_LOCKED;
  // Call this once the batch is stored, under the same lock that makes its messages deliverable.
  // `sequences` has the sequence of each message of the batch.
  void StartWaiting(std::span<const uint64_t> sequences, absl::Time start_time,
                    MessageStore::OnConfirmed on_confirmed) SUBGATE_ENGINE_LOCKED;

 private:
  struct AwaitedOutcome {
    uint32_t message_index;
    DurablePtr durable;
    bool matched;
  };

  absl::Status AwaitNamedDurables(const std::vector<std::string>& names,
                                  size_t batch_size) SUBGATE_ENGINE_LOCKED;
  absl::Status AwaitMatchingDurables() SUBGATE_ENGINE_LOCKED;

  EngineContext& engine_;
  const std::vector<SubjectMatch> matches_;
  const size_t unshared_durable_count_;
  bool reserved_ = false;
  std::vector<AwaitedOutcome> awaited_;
  absl::Duration timeout_;
  const PublisherState* publisher_ = nullptr;
};

}  // namespace subgate::durable
