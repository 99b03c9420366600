// The URL of a NATS server.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace subgate::nats {

struct Url {
  // Parses (nats|tls)://[USER:PASSWORD@|TOKEN@]HOST[:PORT]. The error does not include `text`,
  // which may contain a credential.
  static absl::StatusOr<Url> Parse(std::string_view text);

  // Returns the URL without its credentials, for logs.
  std::string Origin() const { return (tls ? "tls://" : "nats://") + address; }

  bool tls = false;
  std::string host;     // The name that the server's certificate must have.
  std::string address;  // HOST:PORT
  std::string user;     // A token if `password` is empty.
  std::string password;
};

}  // namespace subgate::nats
