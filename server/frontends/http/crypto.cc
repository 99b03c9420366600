#include "server/frontends/http/crypto.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/util/check.h"
#include "server/util/digest.h"
#include "wire/text.h"

namespace subgate::websub {
namespace {

// Indexed by Digest. WebSub and OpenSSL use the same names.
constexpr std::array<const char*, 4> kDigestNames = {"sha1", "sha256", "sha384", "sha512"};

const unsigned char* AsUnsignedBytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// These calls fail only if OpenSSL is broken. Continuing would produce a predictable value.
void CheckOpenSslResult(int result) { SUBGATE_CHECK(result == 1); }

}  // namespace

void Hmac::ContextDeleter::operator()(EVP_MAC_CTX* context) { EVP_MAC_CTX_free(context); }

Hmac::Hmac(Digest digest, std::string_view key) : digest_(digest) {
  EVP_MAC* const algorithm = EVP_MAC_fetch(nullptr, "HMAC", nullptr);
  context_.reset(EVP_MAC_CTX_new(algorithm));
  EVP_MAC_free(algorithm);
  std::string digest_name = kDigestNames[static_cast<size_t>(digest)];
  const std::array parameters = {
      OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest_name.data(), 0),
      OSSL_PARAM_construct_end()};
  CheckOpenSslResult(
      EVP_MAC_init(context_.get(), AsUnsignedBytes(key), key.size(), parameters.data()));
}

std::string_view Hmac::Compute(std::initializer_list<std::string_view> parts) {
  CheckOpenSslResult(EVP_MAC_init(context_.get(), nullptr, 0, nullptr));
  for (const std::string_view part : parts) {
    CheckOpenSslResult(EVP_MAC_update(context_.get(), AsUnsignedBytes(part), part.size()));
  }
  size_t size = 0;
  CheckOpenSslResult(EVP_MAC_final(context_.get(), output_.data(), &size, output_.size()));
  return {reinterpret_cast<const char*>(output_.data()), size};
}

std::string Hmac::ComputeHubSignature(std::string_view body) {
  return absl::StrCat(kDigestNames[static_cast<size_t>(digest_)], "=",
                      absl::BytesToHexString(wire::ToAbsl(Compute({body}))));
}

bool VerifySignature(std::string_view body, const std::string& secret, std::string_view signature) {
  const std::string actual = absl::AsciiStrToLower(wire::ToAbsl(signature));
  const auto* const name = std::ranges::find(kDigestNames, actual.substr(0, actual.find('=')));
  if (name == kDigestNames.end()) return false;
  Hmac hmac(static_cast<Digest>(name - kDigestNames.begin()), secret);
  return EqualsInConstantTime(actual, hmac.ComputeHubSignature(body));
}

bool EqualsInConstantTime(std::string_view left, std::string_view right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

std::string GenerateRandomKey() {
  std::array<unsigned char, 24> bytes;
  CheckOpenSslResult(RAND_bytes(bytes.data(), bytes.size()));
  return {bytes.begin(), bytes.end()};
}

std::string GenerateRandomToken() { return absl::BytesToHexString(GenerateRandomKey()); }

std::string ComputeFingerprint(std::initializer_list<std::string_view> parts) {
  return ComputeHexDigest(parts, 10);
}

}  // namespace subgate::websub
