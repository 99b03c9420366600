#include "server/frontends/http/delivery_signer.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "wire/text.h"

namespace subgate::websub {
namespace {

constexpr absl::string_view kWebhookSecretPrefix = "whsec_";

// The key is the decoded part of a `whsec_` secret, or the bytes of any other secret.
Hmac CreateWebhookHmac(const std::string& secret) {
  absl::string_view encoded_key = secret;
  std::string key;
  const bool is_encoded = absl::ConsumePrefix(&encoded_key, kWebhookSecretPrefix) &&
                          absl::Base64Unescape(encoded_key, &key) && !key.empty();
  return {Digest::kSha256, is_encoded ? key : secret};
}

}  // namespace

DeliverySigner::DeliverySigner(Digest digest, const CallbackRecord& record)
    : hub_hmac_(digest, record.secret),
      webhook_hmac_(CreateWebhookHmac(record.secret)),
      previous_secret_expiry_(record.previous_secret_expiry) {
  if (!record.previous_secret.empty()) {
    previous_webhook_hmac_ = CreateWebhookHmac(record.previous_secret);
  }
}

void DeliverySigner::AppendHeaders(std::string_view webhook_id, std::string_view body,
                                   absl::Time now, std::string& header_lines) {
  const std::string timestamp = absl::StrCat(absl::ToUnixSeconds(now));
  const std::string signed_prefix = absl::StrCat(wire::ToAbsl(webhook_id), ".", timestamp, ".");
  const auto sign = [&](Hmac& hmac) {
    return absl::Base64Escape(wire::ToAbsl(hmac.Compute({signed_prefix, body})));
  };
  absl::StrAppend(&header_lines, wire::ToAbsl(kSignatureHeader), ": ",
                  hub_hmac_.ComputeHubSignature(body), "\r\nwebhook-id: ", wire::ToAbsl(webhook_id),
                  "\r\nwebhook-timestamp: ", timestamp, "\r\nwebhook-signature: v1,",
                  sign(webhook_hmac_));
  if (previous_webhook_hmac_ && now < previous_secret_expiry_) {
    absl::StrAppend(&header_lines, " v1,", sign(*previous_webhook_hmac_));
  }
  header_lines += "\r\n";
}

bool IsStandardWebhooksHeader(std::string_view name) {
  const std::string lower_name = absl::AsciiStrToLower(wire::ToAbsl(name));
  return lower_name == "webhook-id" || lower_name == "webhook-timestamp" ||
         lower_name == "webhook-signature";
}

std::string GenerateWebhookSecret() {
  return absl::StrCat(kWebhookSecretPrefix, absl::Base64Escape(GenerateRandomKey()));
}

}  // namespace subgate::websub
