// Maps the credentials of a call to its Principal, for all frontends.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/auth/identity.h"
#include "server/auth/principal.h"
#include "server/util/scoped_handle.h"

namespace subgate {

// The port that a call arrived on, which determines the permissions of an anonymous caller.
// A request that a reverse proxy forwarded is remote, whatever address its port listens on.
enum class ListenerType : uint8_t { kGrpc, kHttp, kAdmin, kProxiedHttp, kProxiedAdmin };

struct Credentials {
  // The value of the `authorization` header: Bearer, or Basic with the token as the password.
  std::string_view authorization = {};
  // The URI and DNS names of a verified client certificate or, if it has none, its common name.
  std::vector<std::string> certificate_names = {};
};

// Thread-safe.
class Authenticator {
 public:
  static std::shared_ptr<Authenticator> Create(AccessOptions options, Broker& broker,
                                               const Environment& environment);
  virtual ~Authenticator() = default;

  // Returns the caller's principal, or UNAUTHENTICATED. A token takes precedence over a
  // certificate.
  virtual absl::StatusOr<std::shared_ptr<Principal>> Authenticate(
      ListenerType listener_type, const Credentials& credentials) = 0;
  // Returns the principal whose name() is `name`, for work that outlives a call, such as a
  // callback. Fails if the identity was removed or has expired.
  virtual absl::StatusOr<std::shared_ptr<Principal>> FindPrincipal(ListenerType listener_type,
                                                                   const std::string& name) = 0;

  // Applies `options`. Permissions change immediately, and removed credentials are revoked.
  virtual void Update(AccessOptions options) = 0;
  // Calls `listener` on an arbitrary thread after each update or expiry. It must not block.
  // Releasing the handle waits for a running call of `listener`.
  virtual ScopedHandle AddChangeListener(std::function<void()> listener) = 0;
};

}  // namespace subgate
