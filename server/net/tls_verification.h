// Checks and reads the certificate of the peer of an OpenSSL connection.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"

struct ssl_st;
struct X509_VERIFY_PARAM_st;

namespace subgate::http {

// Makes verification fail unless the certificate names `host`, which may be an IP address. Returns
// false if `host` is invalid.
bool RequireCertificateHost(X509_VERIFY_PARAM_st* parameters, const std::string& host);

// The same for a client's `connection`, which then also sends `host` as its server name.
absl::Status RequirePeerHost(ssl_st* connection, const std::string& host);

// Returns the error for a failed handshake: the result of certificate verification if that failed,
// and otherwise `error`.
absl::Status MakeHandshakeError(const ssl_st* connection, const std::string& error);

// Returns the URI and DNS names of the peer's certificate or, if it has none, its common name.
// Returns no names if there is no verified certificate.
std::vector<std::string> GetPeerCertificateNames(const ssl_st* connection);

}  // namespace subgate::http
