#include "server/frontends/grpc/tls.h"

#include <fcntl.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <sys/mman.h>

#include <cerrno>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace subgate {
namespace {

// Makes `file` refer to a new in-memory file with `contents`, and keeps its descriptor number.
bool ReplaceMemoryFile(FileDescriptor& file, const std::string& contents) {
  FileDescriptor new_file(memfd_create("tls", MFD_CLOEXEC));
  if (write(new_file.get(), contents.data(), contents.size()) != std::ssize(contents)) return false;
  if (file.get() >= 0) return dup3(new_file.get(), file.get(), O_CLOEXEC) >= 0;
  file = std::move(new_file);
  return true;
}

std::string GetDescriptorPath(const FileDescriptor& file) {
  return absl::StrCat("/proc/self/fd/", file.get());
}

}  // namespace

absl::StatusOr<std::unique_ptr<ReloadableTlsCredentials>> ReloadableTlsCredentials::Create(
    const TlsMaterial& material) {
  auto tls = std::make_unique<ReloadableTlsCredentials>();
  if (absl::Status status = tls->Replace(material); !status.ok()) return status;
  const bool mutual = !material.files.client_ca.empty();
  grpc::experimental::TlsServerCredentialsOptions options(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          GetDescriptorPath(tls->key_and_chain_file_), GetDescriptorPath(tls->key_and_chain_file_),
          mutual ? GetDescriptorPath(tls->client_ca_file_) : "",
          /*refresh_interval_sec=*/1));
  options.watch_identity_key_cert_pairs();
  if (mutual) {
    options.watch_root_certs();
    options.set_cert_request_type(material.require_client_certificate
                                      ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                      : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  tls->credentials_ = grpc::experimental::TlsServerCredentials(options);
  return tls;
}

absl::Status ReloadableTlsCredentials::Replace(const TlsMaterial& material) {
  if (ReplaceMemoryFile(key_and_chain_file_, material.files.key + "\n" + material.files.chain) &&
      ReplaceMemoryFile(client_ca_file_, material.files.client_ca)) {
    return absl::OkStatus();
  }
  return absl::InternalError("cannot pass the certificates to gRPC: " +
                             std::generic_category().message(errno));
}

Credentials GetCredentials(const grpc::ServerContext& context, bool include_certificate) {
  Credentials credentials;
  const auto& metadata = context.client_metadata();
  if (const auto entry = metadata.find("authorization"); entry != metadata.end()) {
    credentials.authorization = {entry->second.data(), entry->second.size()};
  }
  const std::shared_ptr<const grpc::AuthContext> peer =
      include_certificate ? context.auth_context() : nullptr;
  if (peer == nullptr) return credentials;
  const auto add_names = [&](const char* property) {
    for (const grpc::string_ref& name : peer->FindPropertyValues(property)) {
      credentials.certificate_names.emplace_back(name.data(), name.size());
    }
  };
  add_names(GRPC_PEER_URI_PROPERTY_NAME);
  add_names(GRPC_PEER_DNS_PROPERTY_NAME);
  if (credentials.certificate_names.empty()) add_names(GRPC_X509_CN_PROPERTY_NAME);
  return credentials;
}

}  // namespace subgate
