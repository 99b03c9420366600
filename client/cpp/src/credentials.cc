#include "client/cpp/src/credentials.h"

#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cpp/src/connection.h"
#include "wire/text.h"

namespace subgate::client {
namespace {

constexpr unsigned kCertificateRefreshSeconds = 5;
constexpr absl::Duration kTokenRefreshInterval = absl::Milliseconds(100);
// gRPC's default limit for all the metadata of a call is 8 KiB.
constexpr size_t kMaxTokenBytes = 7000;
constexpr size_t kMaxPemPrefixBytes = size_t{1} << 20;

absl::StatusOr<std::string> ReadFilePrefix(const char* file_kind, const std::string& path,
                                           size_t size) {
  std::ifstream file(path, std::ios::binary);
  std::string text(size, '\0');
  if (!file.read(text.data(), std::ssize(text)) && !file.eof()) {
    return MakeInvalidArgumentError(absl::StrCat("cannot read the ", file_kind, " file ",
                                                 wire::Quote(path), ": ",
                                                 std::generic_category().message(errno)));
  }
  text.resize(static_cast<size_t>(file.gcount()));
  return text;
}

// gRPC would only log these errors and never connect.
absl::Status CheckPem(const char* file_kind, const std::string& path, const std::string& label) {
  if (path.empty()) return absl::OkStatus();
  const absl::StatusOr<std::string> text = ReadFilePrefix(file_kind, path, kMaxPemPrefixBytes);
  if (!text.ok() || text->contains(label + "-----")) return text.status();
  return MakeInvalidArgumentError(
      absl::StrCat("the ", file_kind, " file ", wire::Quote(path), " contains no PEM ", label));
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CreateChannelCredentials(
    const std::optional<TlsOptions>& tls) {
  if (!tls) return grpc::InsecureChannelCredentials();
  if (tls->cert_file.empty() != tls->key_file.empty()) {
    return MakeInvalidArgumentError(
        "a client certificate requires its private key; specify both files");
  }
  absl::Status status = CheckPem("CA", tls->ca_file, "CERTIFICATE");
  status.Update(CheckPem("certificate", tls->cert_file, "CERTIFICATE"));
  status.Update(CheckPem("key", tls->key_file, "PRIVATE KEY"));
  if (!status.ok()) return status;
  if (tls->ca_file.empty() && tls->cert_file.empty()) return grpc::SslCredentials({});

  grpc::experimental::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          tls->key_file, tls->cert_file, tls->ca_file, kCertificateRefreshSeconds));
  if (!tls->ca_file.empty()) options.watch_root_certs();
  if (!tls->cert_file.empty()) options.watch_identity_key_cert_pairs();
  return grpc::experimental::TlsCredentials(options);
}

absl::Status TokenSource::Load() {
  const std::string& path = options_.token_file;
  const absl::StatusOr<std::string> text =
      path.empty() ? options_.token : ReadFilePrefix("token", path, 2 * kMaxTokenBytes);
  if (!text.ok()) return text.status();
  absl::string_view token = absl::StripAsciiWhitespace(absl::StripPrefix(*text, "\xef\xbb\xbf"));
  // Use the first line. During a rotation, the file may list the old token and then the new one,
  // and only the old one is certain to be accepted.
  if (!path.empty()) token = absl::StripAsciiWhitespace(token.substr(0, token.find('\n')));
  if (token.empty() && !path.empty()) {
    return MakeInvalidArgumentError("the token file " + wire::Quote(path) + " is empty");
  }
  // gRPC aborts on metadata that HTTP/2 cannot carry.
  if (token.size() > kMaxTokenBytes || !std::ranges::all_of(token, absl::ascii_isprint)) {
    return MakeInvalidArgumentError(absl::StrCat("the token must be one line of at most ",
                                                 kMaxTokenBytes, " printable ASCII characters"));
  }
  const absl::MutexLock lock(&mutex_);
  token_ = std::string(token);
  load_time_ = MonotonicTime::Now();
  return absl::OkStatus();
}

std::string TokenSource::Get() {
  {
    const absl::MutexLock lock(&mutex_);
    if (options_.token_file.empty() || MonotonicTime::Now() - load_time_ < kTokenRefreshInterval)
      return token_;
  }
  // A file that is being replaced may be briefly missing or empty.
  Load().IgnoreError();
  const absl::MutexLock lock(&mutex_);
  return token_;
}

}  // namespace subgate::client
