#include "server/util/descriptor_budget.h"

#include <sys/resource.h>

#include <algorithm>

namespace subgate {

DescriptorBudget DivideDescriptors(size_t descriptor_limit) {
  const size_t limit = std::max(descriptor_limit, kMinDescriptorLimit);
  const size_t reserved = std::clamp<size_t>(limit / 8, 64, 1024);
  const size_t available = limit - reserved;
  DescriptorBudget budget = {
      // RocksDB raises any lower value to 20.
      .store_files = std::clamp<size_t>(available / 6, 20, 256),
      .admin_connections = std::min<size_t>(available / 12, 256),
      .http_connections = std::min<size_t>(available / 6, 1024),
      .delivery_connections = std::min<size_t>(available / 5, 65'536),
      .fetch_connections = std::min<size_t>(available / 16, 16'384),
  };
  budget.grpc_connections = available - budget.store_files - budget.admin_connections -
                            budget.http_connections - budget.delivery_connections -
                            budget.fetch_connections;
  return budget;
}

size_t GetDescriptorLimit() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

}  // namespace subgate
