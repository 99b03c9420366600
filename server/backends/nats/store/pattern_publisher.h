// The keeper's side of the roster: it makes patterns known to every gateway before a durable gets
// them, and withdraws those that no durable has.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "server/backends/embedded/durable_engine.h"
#include "server/backends/nats/store/bucket.h"

namespace subgate::nats::js {

// Thread-safe.
class PatternPublisher {
 public:
  using Patterns = std::vector<std::string>;
  // While it lives, its patterns are not withdrawn. It must not outlive the herald.
  using Pin = std::shared_ptr<const Patterns>;
  using Done = std::function<void(absl::Status)>;

  PatternPublisher(Bucket& bucket, DurableEngine& engine, uint64_t term, Clock& clock);
  ~PatternPublisher() { Stop(); }
  // Drops the callbacks that have not run, and does not use the engine again.
  void Stop();

  Pin Hold(Patterns patterns);
  // `done` gets OK once each gateway that confirms publishes knows the patterns and this term. It
  // runs on any thread, possibly inside this call.
  void Announce(Pin pin, Done done);
  // Some pattern may be of no more use.
  void Review();

 private:
  struct Request {
    Pin pin;
    Done done;
  };

  void Run();
  absl::Status Inaugurate();
  absl::Status Serve(const std::vector<Request>& requests);
  absl::Status Tidy();
  absl::Status Spread(const std::set<std::string>& patterns);
  absl::Status AwaitMembers(uint64_t revision);
  absl::Status Fence();

  Bucket& bucket_;
  DurableEngine& engine_;
  const uint64_t term_;
  Clock& clock_;
  Bell bell_;
  std::atomic<bool> review_ = true;
  std::atomic<bool> reloaded_ = false;
  const std::shared_ptr<void> observation_;

  Mutex mutex_;
  bool inaugurated_ ABSL_GUARDED_BY(mutex_) = false;
  std::set<std::string> known_ ABSL_GUARDED_BY(mutex_);  // To all gateways.
  std::map<std::string, int> pins_ ABSL_GUARDED_BY(mutex_);
  // Pinned at some time since Tidy() began.
  std::set<std::string> touched_ ABSL_GUARDED_BY(mutex_);
  std::vector<Request> requests_ ABSL_GUARDED_BY(mutex_);

  std::thread thread_;
};

}  // namespace subgate::nats::js
