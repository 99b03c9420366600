// Makes this gateway the keeper when there is none.
//
// Beacons only say when it is worth trying. Who keeps the store is decided by JetStream, which
// takes one gateway's write to the volume and refuses all others.
#pragma once

#include <memory>
#include <thread>

#include "server/backends/nats/store/keeper.h"

namespace subgate::nats::js {

// Thread-safe.
class Election {
 public:
  Election(Connection& connection, Keeper::Context context);
  ~Election() { Stop(); }

  // Returns whether it is of the current keeper, rather than of one that has been replaced.
  bool Hear(const Beacon& beacon);
  // Why this gateway's last try for the store failed, if it did.
  absl::Status failure() const;
  // If this gateway keeps the store, has the others step in for its capture, and waits for that.
  void GiveNotice();
  // Hands the store over, if this gateway keeps it.
  void Stop();

 private:
  void Run();
  bool Silent() const;
  absl::StatusOr<std::shared_ptr<Volume>> Challenge();
  absl::Status Keep(const std::shared_ptr<Volume>& volume);

  Connection& connection_;
  const Keeper::Context context_;
  Stream stream_;
  metrics::Counter& keeping_;
  metrics::Counter& takeovers_;
  Bell bell_;

  Mutex keeper_mutex_;
  Keeper* keeper_ ABSL_GUARDED_BY(keeper_mutex_) = nullptr;
  mutable Mutex mutex_;
  uint64_t term_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time heard_at_ ABSL_GUARDED_BY(mutex_);
  // No keeper is known, so the store may be free.
  bool vacancy_ ABSL_GUARDED_BY(mutex_) = true;
  std::shared_ptr<Volume> volume_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);

  std::thread thread_;
};

}  // namespace subgate::nats::js
