// The request handlers of AdminService.
#pragma once

#include <vector>

#include "server/frontends/grpc/admin_scheduler.h"
#include "server/frontends/grpc/grpc_server.h"
#include "server/frontends/grpc/method.h"

namespace subgate {

std::vector<Method> GetAdminMethods(const AdminSources& sources, Clock& clock,
                                    AdminScheduler& scheduler);

}  // namespace subgate
