// The settings of identities and TLS, and the secrets that they refer to.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/auth/certificates.h"
#include "server/auth/identity.h"
#include "server/config/schema.h"

namespace subgate {

// The settings file contains no tokens, so that it can be printed and shared.
struct IdentitySettings {
  Identity identity = {};
  std::string token_file = {};
  std::string token_env = {};
};

struct AccessSettings {
  bool allow_anonymous = false;
  std::vector<std::string> public_publish = {};
  std::vector<std::string> public_subscribe = {};
  std::vector<IdentitySettings> identities = {};
  std::string tls_cert = {};
  std::string tls_key = {};
  std::string tls_client_ca = {};
  bool client_certificate_optional = false;
};

struct Secrets {
  std::vector<Identity> identities;  // With their tokens.
  std::shared_ptr<const TlsMaterial> tls;
};

List BindIdentityList(AccessSettings& settings);

// An error names the setting or the identity, and never contains a secret.
absl::StatusOr<Secrets> ReadSecrets(const AccessSettings& settings);
// Returns the paths that ReadSecrets() reads.
std::vector<std::string> ListSecretFiles(const AccessSettings& settings);

}  // namespace subgate
