// Moves encoded messages into and out of gRPC's buffers without copying them.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "wire/fields.h"

namespace subgate::client {

// A batch is sealed at either limit. Both are below the gateway's default limits.
constexpr size_t kMaxBatchBytes = size_t{512} << 10;
constexpr int kMaxBatchMessages = 8192;

// Accumulates the bytes of one write.
class WriteBuffer {
 public:
  // Returns space for `size` more bytes. Commit() appends those that were written before `end`.
  char* Reserve(size_t size) {
    if (size > capacity_ - size_) [[unlikely]] {
      Grow(size);
    }
    return bytes_.get() + size_;
  }
  void Commit(const char* end) {
    size_ = static_cast<size_t>(end - bytes_.get());
    // Unlocking a mutex waits for earlier stores, so prefetch the lines that later messages use.
    constexpr size_t kPrefetchDistance = 1024;
    if (capacity_ - size_ > 2 * kPrefetchDistance) {
      for (const size_t line : {0, 64, 128})
        __builtin_prefetch(end + kPrefetchDistance + line, /*rw=*/1);
    }
  }
  void Append(std::string_view bytes) { Commit(wire::WriteRaw(Reserve(bytes.size()), bytes)); }

  // Transfers the bytes to a slice and leaves the buffer empty.
  grpc::Slice Release();

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

 private:
  void Grow(size_t size);

  std::unique_ptr<char[]> bytes_;
  size_t size_ = 0;
  size_t capacity_ = 0;
  size_t last_size_ = 0;  // Predicts the size of the next write.
};

inline std::string_view AsStringView(const grpc::Slice& slice) {
  return {reinterpret_cast<const char*>(slice.begin()), slice.size()};
}

std::string Flatten(const grpc::ByteBuffer& buffer);

// Reads the top-level fields of a response that consists of several slices. It copies only the
// fields that span a slice boundary.
class ResponseReader {
 public:
  explicit ResponseReader(const grpc::ByteBuffer& response);

  // `field` is valid until the next call. Returns false at the end or at a malformed field.
  [[gnu::always_inline]] bool Next(wire::Field& field) {
    return reader_.Next(field) || NextFromLaterSlices(field);
  }

 private:
  bool NextFromLaterSlices(wire::Field& field);
  // Returns false if there is no next slice.
  bool AdvanceSlice();

  const size_t size_;
  std::vector<grpc::Slice> slices_;
  size_t next_slice_ = 0;
  std::string_view unread_;  // The input of `reader_`.
  wire::FieldReader reader_{unread_};
  std::string joined_;
};

}  // namespace subgate::client
