// The authorization rules of one identity.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/auth/identity.h"
#include "server/broker/batch.h"
#include "server/broker/durables.h"
#include "server/router/patterns.h"

namespace subgate {

// Immutable. Each check returns OK, or an error that names the identity and the denied action.
class Permissions {
 public:
  // An `identity` with an empty name represents anonymous callers.
  explicit Permissions(Identity identity);

  const Identity& identity() const { return identity_; }

  // Always permits a reply address, which only the receivers of the request know.
  absl::Status CheckPublish(std::string_view subject) const;
  // Checks each message's subject, and also its reply_to, because a responder publishes to that
  // with its own permissions.
  absl::Status CheckPublish(const Batch& batch) const;

  // Checks a live subscription. Returns the deny patterns that it must exclude.
  absl::StatusOr<std::vector<std::string>> CheckSubscribe(
      std::span<const std::string> patterns) const;
  // Checks a reader that cannot exclude subjects, such as a durable or a callback: no denied
  // pattern may overlap `patterns`.
  absl::Status CheckReadAll(std::span<const std::string> patterns) const;
  absl::Status CheckRead(std::string_view subject) const;

  absl::Status CheckAdmin() const;
  // Permits the owner of `durable` and admins.
  absl::Status CheckOwner(const DurableConfig& durable) const;

  // Returns LIMIT_REACHED for the identity's setting `key`, whose value is `limit`.
  absl::Status MakeLimitError(const char* key, int64_t limit) const;

 private:
  absl::Status MakeDeniedError(const std::string& action) const;

  const Identity identity_;
  const PatternSet publish_allow_;
  const PatternSet publish_deny_;
  const PatternSet subscribe_allow_;
  const PatternSet subscribe_deny_;
};

}  // namespace subgate
