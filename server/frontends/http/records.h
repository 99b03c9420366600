// The records that the HTTP frontend keeps in the MetadataStore. Each is encoded as a URL-encoded
// form, so fields can be added.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

namespace subgate::websub {

constexpr char kGatewayIdKey[] = "websub/id";
// A record's key is its prefix followed by its id.
constexpr char kCallbackKeyPrefix[] = "websub/callback/";
constexpr char kFollowKeyPrefix[] = "websub/follow/";
constexpr char kPingKeyPrefix[] = "websub/ping/";
constexpr char kHealthKeyPrefix[] = "websub/bulletin/";

// A WebSub subscription at this gateway's hub, or a webhook.
struct CallbackRecord {
  static CallbackRecord Decode(std::string_view encoded);
  std::string Encode() const;

  // The id is also the name of the callback's durable subscription.
  std::string ComputeId() const;
  bool is_webhook() const { return topic.empty(); }

  std::string url = {};
  std::string pattern = {};
  std::string topic = {};  // The `hub.topic` of the request.
  std::string secret = {};
  std::string owner = {};  // The name of the identity that subscribed, if any.
  absl::Time expiry = absl::InfiniteFuture();
  std::vector<std::string> headers = {};  // Each is `Name: value`.
  int concurrency = 1;
  // When the gateway received the latest request that created or renewed the callback.
  absl::Time request_time = absl::InfinitePast();
  // After a rotation, deliveries are also signed with the previous secret until its expiry.
  std::string previous_secret = {};
  absl::Time previous_secret_expiry = absl::InfinitePast();
};

// A ping that was acknowledged, and whose URL has not been fetched and published yet.
struct PingRecord {
  static PingRecord Decode(std::string_view encoded);
  std::string Encode() const;

  std::string ComputeId() const;

  std::string url = {};
  std::string subject = {};
  std::string owner = {};  // The name of the identity that pinged, if any.
  std::string nonce = {};  // Distinguishes successive pings for one URL.
};

}  // namespace subgate::websub
