#include "server/broker/leader_elector.h"

#include <atomic>
#include <optional>
#include <utility>

#include "server/util/mutex.h"

namespace subgate {

class LeaderElector::Election : public std::enable_shared_from_this<Election> {
 public:
  Election(MetadataStore& store, Clock& clock, std::string lease_name, ChangeCallback on_change,
           Executor executor)
      : store_(store),
        clock_(clock),
        lease_name_(std::move(lease_name)),
        executor_(std::move(executor)),
        on_change_(std::move(on_change)) {
    if (!store.shared()) leader_until_ = absl::InfiniteFuture();
  }

  // Runs on the elector's loop, and schedules its own next run.
  void RenewLease() {
    if (eligible_) {
      const absl::Time start_time = clock_.Now();
      RecordResult(store_.AcquireLease(lease_name_), start_time);
    }
    clock_.After(kRenewalInterval, [executor = executor_, weak_self = weak_from_this()] {
      executor([weak_self] {
        if (const auto self = weak_self.lock()) self->RenewLease();
      });
    });
  }

  Role GetRole() const {
    const Lock lock(mutex_);
    if (!leader_until_) return Role::kUnknown;
    return clock_.Now() < *leader_until_ ? Role::kLeader : Role::kFollower;
  }

  absl::Status GetLastStatus() const {
    const Lock lock(mutex_);
    return last_status_;
  }

  void SetEligible(bool eligible) { eligible_ = eligible; }

  void DisableCallback() {
    const Lock lock(mutex_);
    callback_enabled_ = false;
  }

 private:
  void RecordResult(const absl::StatusOr<bool>& acquired, absl::Time start_time) {
    const Lock lock(mutex_);
    last_status_ = acquired.status();
    if (!acquired.ok()) return;
    // If the previous lease has expired and its timer is late, report that loss first.
    NotifyIfChanged();
    leader_until_ = *acquired ? start_time + kLeaseDuration - kSafetyMargin : absl::InfinitePast();
    NotifyIfChanged();
    if (!*acquired) return;
    clock_.At(*leader_until_, [weak_self = weak_from_this()] {
      if (const auto self = weak_self.lock()) self->CheckExpiry();
    });
  }

  void CheckExpiry() {
    const Lock lock(mutex_);
    NotifyIfChanged();
  }

  void NotifyIfChanged() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const bool is_leader = leader_until_ && clock_.Now() < *leader_until_;
    if (!callback_enabled_ || is_leader == reported_as_leader_) return;
    reported_as_leader_ = is_leader;
    on_change_(is_leader);
  }

  MetadataStore& store_;
  Clock& clock_;
  const std::string lease_name_;
  const Executor executor_;
  const ChangeCallback on_change_;
  std::atomic<bool> eligible_ = true;

  mutable Mutex mutex_;
  std::optional<absl::Time> leader_until_ ABSL_GUARDED_BY(mutex_);  // Empty while kUnknown.
  absl::Status last_status_ ABSL_GUARDED_BY(mutex_);
  bool reported_as_leader_ ABSL_GUARDED_BY(mutex_) = false;
  bool callback_enabled_ ABSL_GUARDED_BY(mutex_) = true;
};

LeaderElector::LeaderElector(MetadataStore& store, Clock& clock, std::string lease_name,
                             ChangeCallback on_change) {
  election_ = std::make_shared<Election>(store, clock, std::move(lease_name), std::move(on_change),
                                         loop_.executor());
  if (store.shared()) loop_.Post([this] { election_->RenewLease(); });
}

LeaderElector::~LeaderElector() { election_->DisableCallback(); }

LeaderElector::Role LeaderElector::GetRole() const { return election_->GetRole(); }

absl::Status LeaderElector::GetLastStatus() const { return election_->GetLastStatus(); }

void LeaderElector::SetEligible(bool eligible) { election_->SetEligible(eligible); }

}  // namespace subgate
