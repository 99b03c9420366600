#include "server/auth/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <vector>

namespace subgate {
namespace {

using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;

std::unique_ptr<BIO, decltype(&BIO_free)> OpenMemoryBio(const std::string& pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free};
}

// Returns an empty vector if any certificate in `pem` is corrupt or truncated.
std::vector<Certificate> ReadCertificates(const std::string& pem) {
  const auto input = OpenMemoryBio(pem);
  std::vector<Certificate> certificates;
  ERR_clear_error();
  while (X509* const next = PEM_read_bio_X509(input.get(), nullptr, nullptr, nullptr)) {
    certificates.emplace_back(next, X509_free);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) certificates.clear();
  ERR_clear_error();
  return certificates;
}

absl::Status MakeTlsError(const std::string& message) {
  const char* const detail = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return absl::InvalidArgumentError(detail == nullptr ? message : message + " (" + detail + ")");
}

}  // namespace

absl::StatusOr<std::shared_ptr<const TlsMaterial>> TlsMaterial::Create(
    TlsFiles files, bool require_client_certificate) {
  const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // A resumed session would skip the check of the client's certificate.
  SSL_CTX_set_options(context.get(), SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);

  const std::vector<Certificate> chain = ReadCertificates(files.chain);
  if (chain.empty()) return MakeTlsError("--tls-cert is not a file of complete PEM certificates");
  bool usable = SSL_CTX_use_certificate(context.get(), chain.front().get()) == 1;
  for (size_t i = 1; usable && i < chain.size(); ++i) {
    usable = SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) == 1;
  }
  if (!usable) return MakeTlsError("--tls-cert cannot be used");

  char no_password[] = "";
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(OpenMemoryBio(files.key).get(), nullptr, nullptr, no_password),
      EVP_PKEY_free);
  if (key == nullptr) return MakeTlsError("--tls-key is not a PEM private key without a password");
  if (SSL_CTX_use_PrivateKey(context.get(), key.get()) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return MakeTlsError("--tls-key does not belong to the first certificate in --tls-cert");
  }

  if (!files.client_ca.empty()) {
    const std::vector<Certificate> authorities = ReadCertificates(files.client_ca);
    if (authorities.empty()) {
      return MakeTlsError("--tls-client-ca is not a file of complete PEM certificates");
    }
    for (const Certificate& authority : authorities) {
      X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), authority.get());
      SSL_CTX_add_client_CA(context.get(), authority.get());
    }
    SSL_CTX_set_verify(
        context.get(),
        SSL_VERIFY_PEER | (require_client_certificate ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
        nullptr);
  }
  return std::make_shared<const TlsMaterial>(
      TlsMaterial{std::move(files), require_client_certificate, context});
}

}  // namespace subgate
