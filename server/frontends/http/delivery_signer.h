// Signs deliveries in two schemes: WebSub's X-Hub-Signature, and Standard Webhooks.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "server/frontends/http/crypto.h"
#include "server/frontends/http/records.h"

namespace subgate::websub {

// Not thread-safe.
class DeliverySigner {
 public:
  // `record.secret` must not be empty. `digest` applies only to X-Hub-Signature.
  DeliverySigner(Digest digest, const CallbackRecord& record);

  // Appends X-Hub-Signature, webhook-id, webhook-timestamp and webhook-signature to `header_lines`.
  // `webhook_id` must be a valid header value without a period.
  void AppendHeaders(std::string_view webhook_id, std::string_view body, absl::Time now,
                     std::string& header_lines);

 private:
  Hmac hub_hmac_;
  Hmac webhook_hmac_;
  std::optional<Hmac> previous_webhook_hmac_;  // Set during a rotation of the secret.
  absl::Time previous_secret_expiry_;
};

// Returns true if `name` is one of the Standard Webhooks headers.
bool IsStandardWebhooksHeader(std::string_view name);

// Returns `whsec_` followed by a random key in base64.
std::string GenerateWebhookSecret();

}  // namespace subgate::websub
