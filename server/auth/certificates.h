// The listeners' TLS certificates and key, which a reload can replace.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/util/mutex.h"

struct ssl_ctx_st;

namespace subgate {

// The contents of PEM files.
struct TlsFiles {
  std::string chain = {};
  std::string key = {};
  std::string client_ca = {};  // If set, client certificates are verified against it.

  bool operator==(const TlsFiles&) const = default;
};

// Validated TLS files and the OpenSSL context that was built from them. Immutable.
struct TlsMaterial {
  // An error names the flag of the invalid file.
  static absl::StatusOr<std::shared_ptr<const TlsMaterial>> Create(TlsFiles files,
                                                                   bool require_client_certificate);

  TlsFiles files;
  bool require_client_certificate;
  // A server context that is configured with the members above.
  std::shared_ptr<ssl_ctx_st> context;
};

// Holds the current TlsMaterial, which a listener reads for each new connection. Thread-safe.
class Certificates {
 public:
  explicit Certificates(std::shared_ptr<const TlsMaterial> material)
      : current_(std::move(material)) {}

  std::shared_ptr<const TlsMaterial> current() const {
    const Lock lock(mutex_);
    return current_;
  }
  void Replace(std::shared_ptr<const TlsMaterial> material) {
    const Lock lock(mutex_);
    current_ = std::move(material);
  }

 private:
  mutable Mutex mutex_;
  std::shared_ptr<const TlsMaterial> current_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace subgate
