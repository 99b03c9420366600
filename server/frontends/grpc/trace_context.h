// Copies the W3C trace context of a call to the headers of its messages.
#pragma once

#include <grpcpp/server_context.h>

#include "server/broker/batch.h"

namespace subgate {

// For unary calls only, because the metadata of a stream does not describe a single message. A
// message that already has a traceparent header is unchanged.
Batch AddTraceContext(Batch batch, const grpc::ServerContext& context, MemoryBudget& budget);

}  // namespace subgate
