#include "server/frontends/grpc/buffers.h"

#include <utility>

#include "absl/container/inlined_vector.h"
#include "wire/fields.h"

namespace subgate {
namespace {

constexpr size_t kMinSharedBytes = 1024;

}  // namespace

Bytes FlattenBuffer(grpc::ByteBuffer& buffer, MemoryBudget& budget) {
  static thread_local std::vector<grpc::Slice> slices;
  Bytes bytes = Bytes::Allocate(buffer.Length(), budget);
  // Dump() fails only for an uninitialized buffer, whose length is zero.
  if (buffer.Dump(&slices).ok()) {
    char* cursor = bytes.mutable_data();
    for (const grpc::Slice& slice : slices) {
      cursor = wire::WriteRaw(cursor, {reinterpret_cast<const char*>(slice.begin()), slice.size()});
    }
  }
  slices.clear();
  buffer.Clear();
  return bytes;
}

grpc::ByteBuffer MoveToBuffer(std::string bytes) {
  if (bytes.size() < kMinSharedBytes) {
    const grpc::Slice copy(bytes);
    return {&copy, 1};
  }
  auto* const owner = new std::string(std::move(bytes));
  const auto delete_owner = [](void* pointer) { delete static_cast<std::string*>(pointer); };
  const grpc::Slice slice(owner->data(), owner->size(), delete_owner, owner);
  return {&slice, 1};
}

grpc::ByteBuffer MoveToBuffer(std::vector<Bytes> chunks) {
  absl::InlinedVector<grpc::Slice, 16> slices;
  for (auto chunk = chunks.begin(); chunk != chunks.end();) {
    if (chunk->size() >= kMinSharedBytes) {
      char* const data = chunk->mutable_data();
      const size_t size = chunk->size();
      slices.emplace_back(data, size, &Bytes::Unref, std::move(*chunk).Release());
      ++chunk;
      continue;
    }
    // Copies a run of small chunks into one slice.
    size_t run_size = 0;
    auto run_end = chunk;
    for (; run_end != chunks.end() && run_end->size() < kMinSharedBytes; ++run_end) {
      run_size += run_end->size();
    }
    const grpc::Slice& slice = slices.emplace_back(run_size);
    char* cursor = reinterpret_cast<char*>(const_cast<uint8_t*>(slice.begin()));
    for (; chunk != run_end; ++chunk) cursor = wire::WriteRaw(cursor, chunk->view());
  }
  return {slices.data(), slices.size()};
}

}  // namespace subgate
