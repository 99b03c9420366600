#include "server/frontends/grpc/trace_context.h"

#include <vector>

#include "wire/text.h"

namespace subgate {

Batch AddTraceContext(Batch batch, const grpc::ServerContext& context, MemoryBudget& budget) {
  // The size that W3C Trace Context asks vendors to propagate. Each message gets a copy.
  constexpr size_t kMaxValueBytes = 512;
  const auto& metadata = context.client_metadata();
  std::vector<wire::Header> headers;
  for (const char* name : {"traceparent", "tracestate"}) {
    const auto entry = metadata.find(name);
    if (entry == metadata.end()) break;
    const std::string_view value(entry->second.data(), entry->second.size());
    if (value.size() > kMaxValueBytes || !wire::IsUtf8(value)) break;
    headers.emplace_back(name, value);
  }
  if (headers.empty()) return batch;
  return batch.WithHeaders(headers, budget);
}

}  // namespace subgate
