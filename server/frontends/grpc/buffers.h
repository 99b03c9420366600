// Conversions between gRPC's ByteBuffer and the server's buffers.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <string>
#include <vector>

#include "server/util/bytes.h"

namespace subgate {

// Copies `buffer` into one block that is charged to `budget`, and clears `buffer`.
Bytes FlattenBuffer(grpc::ByteBuffer& buffer, MemoryBudget& budget);

// Both transfer ownership to gRPC, and copy only data so small that copying is cheaper.
grpc::ByteBuffer MoveToBuffer(std::string bytes);
grpc::ByteBuffer MoveToBuffer(std::vector<Bytes> chunks);

}  // namespace subgate
