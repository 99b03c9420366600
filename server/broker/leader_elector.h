// Elects one gateway of a cluster to do a job, by acquiring and renewing a MetadataStore lease.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "server/broker/metadata_store.h"
#include "server/util/clock.h"
#include "server/util/event_loop.h"

namespace subgate {

// Calls MetadataStore::AcquireLease() every kRenewalInterval on a thread of its own, so a renewal
// never waits behind other work. Leadership ends kSafetyMargin before the lease expires, even while
// a renewal is blocked. A failed call does not end it earlier. If the store is not shared, the
// gateway is the leader from construction on and the role never changes. Thread-safe.
class LeaderElector {
 public:
  static constexpr absl::Duration kRenewalInterval = absl::Milliseconds(500);
  // The time that the owner has to stop its work before another gateway can become the leader.
  static constexpr absl::Duration kSafetyMargin = absl::Seconds(1);

  // The role is kUnknown until AcquireLease() has succeeded once.
  enum class Role : uint8_t { kUnknown, kFollower, kLeader };

  // Called when the gateway gains or loses leadership: in order, on any thread, and never after the
  // destructor has returned. It runs under the elector's lock, so it must only post a task.
  using ChangeCallback = std::function<void(bool is_leader)>;

  // `store` and `clock` must outlive the elector.
  LeaderElector(MetadataStore& store, Clock& clock, std::string lease_name,
                ChangeCallback on_change);
  // Waits for an AcquireLease() call that is in progress. Does not release the lease.
  ~LeaderElector();

  // Compares the lease with the current time, so it is correct even if the callback is late.
  Role GetRole() const;
  bool IsLeader() const { return GetRole() == Role::kLeader; }
  // Returns the status of the most recent AcquireLease() call.
  absl::Status GetLastStatus() const;

  // While `eligible` is false, the lease is neither acquired nor renewed, so it expires and another
  // gateway can acquire it. The initial value is true.
  void SetEligible(bool eligible);

 private:
  class Election;

  std::shared_ptr<Election> election_;  // Timers refer to it by weak pointer.
  EventLoop loop_;
};

}  // namespace subgate
