// Enforces the backlog limits, by reserving each publish's bytes in its durables until its commit.
//
// A reservation visits every member of a DurableSet. For a large set it therefore reserves extra
// *credit*, from which later publishes are served in constant time. All credit is released before a
// publish is rejected, so the limits stay exact.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "server/durable/catalog.h"
#include "server/durable/engine_state.h"
#include "server/durable/subject_index.h"

namespace subgate::durable {

class BacklogLimiter {
 public:
  using BytesBySet = absl::flat_hash_map<const DurableSet*, int64_t>;

  // `max_total_bytes` is the limit of all backlogs except those of callbacks.
  BacklogLimiter(int64_t max_total_bytes, EngineState& state, const Catalog& catalog)
      : max_total_bytes_(max_total_bytes), state_(state), catalog_(catalog) {}

  // Reserves the bytes of `matches`, or returns BACKLOG_FULL and reserves nothing.
  absl::Status Reserve(std::span<const SubjectMatch> matches) SUBGATE_ENGINE_LOCKED;
  // Releases earlier reservations and all credit. No credit thus outlasts the commit of a change
  // that lowers a limit or enlarges a backlog.
  void Release(BytesBySet bytes_by_set) SUBGATE_ENGINE_LOCKED;

 private:
  struct Credit {
    std::shared_ptr<const DurableSet> set;
    int64_t available_bytes = 0;
    int64_t used_bytes = 0;
  };

  bool ReserveWithCredit(const SubjectMatch& match) SUBGATE_ENGINE_LOCKED;
  absl::Status CheckLimits(std::span<const SubjectMatch> matches) SUBGATE_ENGINE_LOCKED;

  const int64_t max_total_bytes_;
  EngineState& state_;
  const Catalog& catalog_;
  absl::flat_hash_map<const DurableSet*, Credit> credits_ SUBGATE_ENGINE_GUARDED;
};

}  // namespace subgate::durable
