// Divides the process's limit on open files (RLIMIT_NOFILE) between the parts that can open many,
// so that connections to one port cannot use the descriptors of the store or of another port.
#pragma once

#include <cstddef>

namespace subgate {

// Each field is the maximum number of descriptors for one use. Their sum leaves a reserve for
// listening sockets, event loops, settings files and the connections to NATS, Kafka and Redis.
struct DescriptorBudget {
  size_t store_files = 0;
  size_t admin_connections = 0;
  size_t http_connections = 0;
  size_t delivery_connections = 0;  // Outbound, for deliveries to callbacks.
  size_t fetch_connections = 0;     // Outbound, for verifications and followed URLs.
  size_t grpc_connections = 0;
};

// The smallest limit that the server starts with.
constexpr size_t kMinDescriptorLimit = 128;

// A `descriptor_limit` under kMinDescriptorLimit is treated as that minimum.
DescriptorBudget DivideDescriptors(size_t descriptor_limit);

// Returns the current soft limit.
size_t GetDescriptorLimit();

inline DescriptorBudget GetDescriptorBudget() { return DivideDescriptors(GetDescriptorLimit()); }

}  // namespace subgate
