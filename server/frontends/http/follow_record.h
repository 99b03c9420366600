// The stored state of a follow: its configuration and its subscription at a hub.
#pragma once

#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "server/frontends/http/options.h"

namespace subgate::websub {

struct FollowRecord {
  static FollowRecord Decode(std::string_view encoded);
  std::string Encode() const;

  // Depends only on the URL and the subject.
  std::string ComputeId() const;

  // Resets the fields of the subscription.
  void ClearSubscription();

  bool operator==(const FollowRecord&) const = default;

  FollowSpec spec = {};
  bool declared = false;  // In the settings file.
  // Random. It distinguishes this follow from a deleted one with the same id.
  std::string instance_id = {};
  // Incremented each time `spec` is set, even to the same value.
  int spec_revision = 0;
  // The fingerprint of the body that release 0.1.0 last published. It seeds the ContentHistory.
  std::string initial_fingerprint = {};

  // The subscription, verified or not. `callback` is empty if there is none.
  std::string callback = {};
  std::string secret = {};
  std::string hub = {};
  std::string topic = {};
  bool verifying = false;   // The hub has not verified the last request.
  std::string denial = {};  // The error message, if the hub denied the last request.
  absl::Time renewal = absl::InfinitePast();  // When to send the next request.
  absl::Time expiry = absl::InfinitePast();   // The end of the last verified lease.
};

}  // namespace subgate::websub
