#include "server/util/digest.h"

#include <openssl/sha.h>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "wire/text.h"

namespace subgate {

std::string ComputeHexDigest(std::initializer_list<std::string_view> parts, size_t size) {
  std::string joined;
  for (const std::string_view part : parts) {
    absl::StrAppend(&joined, part.size(), ":", wire::ToAbsl(part));
  }
  unsigned char hash[SHA256_DIGEST_LENGTH];
  SHA256(reinterpret_cast<const unsigned char*>(joined.data()), joined.size(), hash);
  return absl::BytesToHexString({reinterpret_cast<const char*>(hash), size});
}

}  // namespace subgate
