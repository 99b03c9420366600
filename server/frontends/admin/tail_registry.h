// The live subscriptions of the status page's Tail section, which the page polls.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/auth/principal.h"

namespace subgate {

// Not thread-safe.
class TailRegistry {
 public:
  // CloseIdleTails() closes a tail that was not polled for this long.
  static constexpr absl::Duration kIdleTimeout = absl::Seconds(10);

  explicit TailRegistry(Clock& clock) : clock_(clock) {}

  // Subscribes to `pattern` as `principal`. Returns the id of the new tail.
  absl::StatusOr<std::string> Open(const std::shared_ptr<Principal>& principal,
                                   const std::string& pattern);
  // Returns the newest messages since the previous poll, truncated, as a SubscribeResponse in JSON.
  // Its notice counts the omitted messages. An error closes the tail.
  absl::StatusOr<std::string> Poll(const Principal& principal, const std::string& id);
  void Close(const Principal& principal, const std::string& id);
  // Returns true if any tail remains open.
  bool CloseIdleTails();

 private:
  struct Tail {
    std::shared_ptr<Principal> principal;
    std::unique_ptr<Subscription> subscription;
    absl::Time last_poll_time;
  };

  Clock& clock_;
  std::map<std::string, Tail> tails_;
};

}  // namespace subgate
