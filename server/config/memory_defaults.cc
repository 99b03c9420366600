#include "server/config/memory_defaults.h"

#include <algorithm>
#include <array>
#include <utility>

namespace subgate {
namespace {

// With more memory, hundreds of publishers can each fill a growing window at the same time.
constexpr size_t kMaxMemoryOfFixedWindows = size_t{2} << 30;

// Returns pairs of a setting and its default.
auto ListMemoryDefaults(Settings& settings) {
  const size_t memory = settings.grpc.max_memory_bytes;
  // Rounds down to a multiple of 1 MiB.
  const auto get_share_bytes = [&](size_t divisor) { return memory / divisor >> 20 << 20; };
  const BackendOptions upper_bounds;
  BackendOptions& embedded = settings.embedded;
  return std::to_array<std::pair<size_t*, size_t>>({
      {&settings.memory_budget, get_share_bytes(4)},
      {&embedded.store_memory_bytes,
       std::clamp(get_share_bytes(8), kMinStoreMemory, upper_bounds.store_memory_bytes)},
      {&embedded.subscriber_buffer_bytes,
       std::min(get_share_bytes(16), upper_bounds.subscriber_buffer_bytes)},
      {&embedded.table_bytes, get_share_bytes(16)},
      {&embedded.max_duplicate_ids, std::min(memory / 256, upper_bounds.max_duplicate_ids)},
      {&settings.grpc.max_connections, memory / (128 << 10)},
      {&settings.websub.max_connections, std::min<size_t>(memory / (256 << 10), 1024)},
      {&settings.grpc.max_calls, memory / (64 << 10)},
  });
}

}  // namespace

void ClearMemoryDefaults(Settings& settings) {
  for (const auto& [setting, default_value] : ListMemoryDefaults(settings)) *setting = 0;
}

void ApplyMemoryDefaults(Settings& settings) {
  for (const auto& [setting, default_value] : ListMemoryDefaults(settings)) {
    if (*setting == 0) *setting = default_value;
  }
}

Window ResolveGrpcWindow(const Settings& settings) {
  const GrpcOptions& grpc = settings.grpc;
  if (grpc.window != Window::kAuto) return grpc.window;
  return grpc.max_memory_bytes <= kMaxMemoryOfFixedWindows ? Window::kFixed : Window::kGrowing;
}

}  // namespace subgate
