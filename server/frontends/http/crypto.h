// HMAC signatures, random tokens and fingerprints.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "server/frontends/http/options.h"

struct evp_mac_ctx_st;

namespace subgate::websub {

constexpr std::string_view kSignatureHeader = "X-Hub-Signature";

// Computes HMACs with one key, whose key schedule it reuses. Not thread-safe.
class Hmac {
 public:
  Hmac(Digest digest, std::string_view key);

  // Returns the raw HMAC of the concatenation of `parts`. It is valid until the next call.
  std::string_view Compute(std::initializer_list<std::string_view> parts);
  // Returns METHOD=HEX, the value of kSignatureHeader for `body`.
  std::string ComputeHubSignature(std::string_view body);

 private:
  struct ContextDeleter {
    static void operator()(evp_mac_ctx_st* context);
  };

  Digest digest_;
  std::unique_ptr<evp_mac_ctx_st, ContextDeleter> context_;
  std::array<unsigned char, 64> output_ = {};  // The size of a SHA-512 digest.
};

// Checks `signature`, a value of kSignatureHeader, with the digest that it names.
bool VerifySignature(std::string_view body, const std::string& secret, std::string_view signature);

// Compares two secrets in a time that depends only on their lengths.
bool EqualsInConstantTime(std::string_view left, std::string_view right);

// Returns 24 bytes from a cryptographically secure generator.
std::string GenerateRandomKey();
// Returns the result of GenerateRandomKey() in hex.
std::string GenerateRandomToken();

// Returns 80 bits of a SHA-256 over `parts` and their boundaries, in hex.
std::string ComputeFingerprint(std::initializer_list<std::string_view> parts);

}  // namespace subgate::websub
