// The calls of AdminService. They wait for the disk, so their handlers run on an AdminScheduler.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/auth/principal.h"
#include "server/frontends/grpc/admin_scheduler.h"
#include "server/frontends/grpc/method.h"

namespace subgate {

// Maps an encoded request to an encoded response. It may block.
using AdminHandler =
    std::function<absl::StatusOr<std::string>(Principal& principal, std::string_view request)>;

// Describes the unary method `name` of AdminService. `scheduler` must outlive its calls, and the
// method must outlive the scheduler's tasks.
Method MakeAdminMethod(const char* name, AdminHandler handler, AdminScheduler& scheduler);

}  // namespace subgate
