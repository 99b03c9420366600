#include "client/cpp/src/buffers.h"

#include <algorithm>
#include <utility>
#include "wire/fields.h"

namespace subgate::client {
namespace {

// Returns a lower bound on the bytes needed to complete the field that begins with `start`.
size_t CountMissingBytes(std::string_view start) {
  const char* const end = start.data() + start.size();
  uint64_t tag = 0;
  uint64_t size = 0;
  const char* position = wire::ReadVarint(start.data(), end, tag);
  if (position == nullptr || static_cast<wire::Type>(tag & 7) != wire::Type::kBytes) return 1;
  position = wire::ReadVarint(position, end, size);
  return position == nullptr || size <= static_cast<size_t>(end - position)
             ? 1
             : size - (end - position);
}

}  // namespace

void WriteBuffer::Grow(size_t size) {
  constexpr size_t kMinCapacity = 512;
  // Reserve space for several messages of this size, so that the next one does not force a copy.
  const size_t preferred_capacity = std::max({2 * size_, 2 * last_size_, 4 * size});
  capacity_ = std::max(size_ + size, std::clamp(preferred_capacity, kMinCapacity, kMaxBatchBytes));
  if (capacity_ > kMaxBatchBytes) capacity_ += size_;
  auto larger = std::make_unique_for_overwrite<char[]>(capacity_);
  wire::WriteRaw(larger.get(), {bytes_.get(), size_});
  bytes_ = std::move(larger);
}

grpc::Slice WriteBuffer::Release() {
  if (empty()) return {};
  capacity_ = 0;
  last_size_ = std::exchange(size_, 0);
  return {bytes_.release(), last_size_, [](void* bytes) { delete[] static_cast<char*>(bytes); }};
}

std::string Flatten(const grpc::ByteBuffer& buffer) {
  std::vector<grpc::Slice> slices;
  (void)buffer.Dump(&slices);  // Fails only for an empty buffer.
  std::string flat;
  for (const grpc::Slice& slice : slices) flat += AsStringView(slice);
  return flat;
}

ResponseReader::ResponseReader(const grpc::ByteBuffer& response) : size_(response.Length()) {
  (void)response.Dump(&slices_);
  AdvanceSlice();
  reader_ = wire::FieldReader(unread_);
}

bool ResponseReader::AdvanceSlice() {
  if (next_slice_ == slices_.size()) return false;
  unread_ = AsStringView(slices_[next_slice_]);
  ++next_slice_;
  return true;
}

bool ResponseReader::NextFromLaterSlices(wire::Field& field) {
  unread_.remove_prefix(static_cast<size_t>(reader_.position() - unread_.data()));
  joined_.clear();
  bool found = false;
  while (!found && (!unread_.empty() || AdvanceSlice())) {
    if (joined_.empty()) {
      reader_ = wire::FieldReader(unread_);
      if (reader_.Next(field)) return true;
    }
    const size_t chunk_size = joined_.empty() ? unread_.size() : CountMissingBytes(joined_);
    // Incremental growth would copy a large message several times.
    joined_.reserve(std::min(joined_.size() + chunk_size, size_));
    joined_ += unread_.substr(0, chunk_size);
    unread_.remove_prefix(std::min(chunk_size, unread_.size()));
    found = wire::FieldReader(joined_).Next(field);
  }
  reader_ = wire::FieldReader(unread_);
  return found;
}

}  // namespace subgate::client
