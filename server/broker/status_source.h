// The status report of AdminService: the admin frontend builds it, and the gRPC frontend serves it.
#pragma once

#include "absl/status/status.h"

namespace subgate {

namespace v1 {
class GetStatusResponse;
}  // namespace v1

// Thread-safe.
class StatusSource {
 public:
  virtual ~StatusSource() = default;

  // The caller must have checked the admin permission. It may block, so do not call it on an event
  // loop.
  virtual absl::Status GetStatus(v1::GetStatusResponse& status) const = 0;
};

}  // namespace subgate
