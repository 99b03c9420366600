// The access control settings. docs/access.md describes the fields.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace subgate {

// A subject is permitted if it matches `allow` and not `deny`.
struct SubjectRule {
  std::vector<std::string> allow = {};
  std::vector<std::string> deny = {};
};

struct Identity {
  std::string name = {};
  std::vector<std::string> tokens = {};
  std::vector<std::string> certificate_names = {};
  absl::Time expires = absl::InfiniteFuture();

  SubjectRule publish = {};
  SubjectRule subscribe = {};
  bool admin = false;

  int64_t max_subscriptions = 100'000;
  int64_t max_durables = 10'000;
  int64_t max_pending_requests = 1'000'000;
  int64_t max_publish_rate = 100'000'000;  // Messages per second.
};

struct AccessOptions {
  // Names, tokens and certificate names are unique across all identities.
  std::vector<Identity> identities = {};
  // Gives anonymous gRPC callers all permissions, for use behind a mesh or a firewall.
  bool allow_anonymous = false;
  // Whether other machines can reach the HTTP and the admin port.
  bool http_exposed = false;
  bool admin_exposed = false;
  // The patterns that anonymous HTTP callers may use when they are not unrestricted.
  std::vector<std::string> public_publish = {};
  std::vector<std::string> public_subscribe = {};
};

}  // namespace subgate
