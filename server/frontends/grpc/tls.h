// TLS for the gRPC listeners, and the extraction of a call's credentials.
#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <memory>

#include "server/auth/authenticator.h"
#include "server/auth/certificates.h"
#include "server/util/file_descriptor.h"

namespace subgate {

// gRPC can reload certificates only by watching files, and stops serving if they become invalid. It
// therefore watches in-memory files, which only ever contain validated material.
class ReloadableTlsCredentials {
 public:
  static absl::StatusOr<std::unique_ptr<ReloadableTlsCredentials>> Create(
      const TlsMaterial& material);

  const std::shared_ptr<grpc::ServerCredentials>& credentials() const { return credentials_; }
  // New connections use `material` within about one second.
  absl::Status Replace(const TlsMaterial& material);

 private:
  FileDescriptor key_and_chain_file_;  // One file, so that both change atomically.
  FileDescriptor client_ca_file_;
  std::shared_ptr<grpc::ServerCredentials> credentials_;
};

// The result refers to the metadata of `context`.
Credentials GetCredentials(const grpc::ServerContext& context, bool include_certificate);

}  // namespace subgate
