#include "server/broker/fingerprint.h"

#include <openssl/evp.h>

#include <cstring>
#include <memory>

#include "server/util/check.h"

namespace subgate {

Fingerprint ComputeFingerprint(std::string_view subject, std::string_view id) {
  // Fetching the algorithm and creating a context both cost more than the hash itself.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  static thread_local const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> kContext(
      EVP_MD_CTX_new(), EVP_MD_CTX_free);
  unsigned char digest[EVP_MAX_MD_SIZE];
  SUBGATE_CHECK(EVP_DigestInit_ex2(kContext.get(), kSha256, nullptr) == 1);
  for (const std::string_view part : {subject, std::string_view(" "), id}) {
    SUBGATE_CHECK(EVP_DigestUpdate(kContext.get(), part.data(), part.size()) == 1);
  }
  SUBGATE_CHECK(EVP_DigestFinal_ex(kContext.get(), digest, nullptr) == 1);
  Fingerprint fingerprint;
  std::memcpy(fingerprint.data(), digest, sizeof fingerprint);
  return fingerprint;
}

}  // namespace subgate
