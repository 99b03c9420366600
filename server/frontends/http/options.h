// The settings of the HTTP frontend, and their validation. docs/settings.md describes each field.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/net/server.h"

namespace subgate::websub {

// The digests that WebSub allows for X-Hub-Signature.
enum class Digest : uint8_t { kSha1, kSha256, kSha384, kSha512 };

// A URL to follow. FollowConfig in subgate/v1/websub.proto describes the fields.
struct FollowSpec {
  std::string url = {};
  std::string subject = {};
  std::string hub = {};
  std::string topic = {};
  std::vector<std::string> headers = {};
  bool poll = false;
  absl::Duration poll_interval = absl::Minutes(1);

  bool operator==(const FollowSpec&) const = default;
};

struct Options {
  std::string listen = "127.0.0.1:9000";
  std::string public_url = {};
  std::vector<std::string> public_ping_prefixes = {};
  absl::Duration idle_timeout = http::kDefaultIdleTimeout;
  size_t max_connections = 1024;

  std::vector<std::string> allowed_networks = {};
  std::vector<std::string> denied_networks = {};
  std::string ca_file = {};
  std::string proxy_url = {};
  absl::Duration timeout = absl::Seconds(15);

  Digest signature = Digest::kSha256;
  absl::Duration secret_overlap = absl::Hours(24);
  absl::Duration max_lease = absl::Hours(10 * 24);
  absl::Duration lease_grace = absl::Hours(24);
  absl::Duration min_backoff = absl::Seconds(1);
  absl::Duration max_backoff = absl::Minutes(1);
  int64_t max_backlog_bytes = int64_t{256} << 20;  // For each callback.
  size_t max_callbacks = 50'000;
  size_t max_verifications = 4'000;

  std::vector<FollowSpec> follows = {};
};

absl::Status CheckFollowSpec(const FollowSpec& spec);
// Accepts an empty `url`, or one that CheckUrlPrefix() accepts.
absl::Status CheckPublicUrl(const std::string& url);
// Accepts an HTTP or HTTPS URL without credentials, a query or a fragment.
absl::Status CheckUrlPrefix(const std::string& url);
absl::Status CheckNetwork(const std::string& network);
// Enforces WebSub's limit on secrets. The error calls the secret `field_name`.
absl::Status CheckSecretSize(const char* field_name, std::string_view secret);

absl::Status MakeInvalidArgumentError(const std::string& message);

}  // namespace subgate::websub
