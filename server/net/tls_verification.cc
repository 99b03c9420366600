#include "server/net/tls_verification.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "server/net/address_guard.h"

namespace subgate::http {
namespace {

std::string CopyAsn1String(const ASN1_STRING* text) {
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(text)),
          static_cast<size_t>(ASN1_STRING_length(text))};
}

}  // namespace

bool RequireCertificateHost(X509_VERIFY_PARAM* parameters, const std::string& host) {
  if (ParseIpAddress(host)) return X509_VERIFY_PARAM_set1_ip_asc(parameters, host.c_str()) == 1;
  // A certificate's names do not have the final dot of a fully qualified name.
  const size_t size = host.ends_with('.') ? host.size() - 1 : host.size();
  return X509_VERIFY_PARAM_set1_host(parameters, host.data(), size) == 1;
}

absl::Status RequirePeerHost(SSL* connection, const std::string& host) {
  const bool configured =
      RequireCertificateHost(SSL_get0_param(connection), host) &&
      (ParseIpAddress(host) || SSL_set_tlsext_host_name(connection, host.c_str()) == 1);
  if (!configured) return absl::UnavailableError("the host name cannot be used with TLS");
  return absl::OkStatus();
}

absl::Status MakeHandshakeError(const SSL* connection, const std::string& error) {
  const auto result = SSL_get_verify_result(connection);
  return absl::UnavailableError(
      "TLS failed: " + (result == X509_V_OK ? error : X509_verify_cert_error_string(result)));
}

std::vector<std::string> GetPeerCertificateNames(const SSL* connection) {
  const X509* const certificate = SSL_get0_peer_certificate(connection);
  if (certificate == nullptr || SSL_get_verify_result(connection) != X509_V_OK) return {};

  std::vector<std::string> names;
  auto* const alternative_names = static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr));
  for (int i = 0; i < sk_GENERAL_NAME_num(alternative_names); ++i) {
    const GENERAL_NAME* const name = sk_GENERAL_NAME_value(alternative_names, i);
    if (name->type == GEN_URI || name->type == GEN_DNS)
      names.push_back(CopyAsn1String(name->d.ia5));
  }
  GENERAL_NAMES_free(alternative_names);
  if (!names.empty()) return names;

  const X509_NAME* const subject = X509_get_subject_name(certificate);
  const int common_name_index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  if (common_name_index < 0) return {};
  return {
      CopyAsn1String(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, common_name_index)))};
}

}  // namespace subgate::http
