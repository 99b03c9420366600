// Reads and writes protobuf fields in place, for hot paths where a generated message would allocate
// and copy each string.
//
//   field = varint(number << 3 | type), then by type:
//           0: varint    1: 8 bytes    2: varint(size), bytes    5: 4 bytes
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "absl/time/time.h"

namespace subgate::wire {

enum class Type : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

// Fields 1 to 15 have a one-byte tag. The tag and write functions support only those.
constexpr uint8_t VarintTag(int number) { return static_cast<uint8_t>(number << 3); }
constexpr uint8_t BytesTag(int number) { return static_cast<uint8_t>(number << 3 | 2); }

constexpr size_t kMaxVarintSize = 10;

// Returns the position after the varint, or null if it is truncated or longer than `max_size`.
inline const char* ReadVarint(const char* input, const char* end, uint64_t& value,
                              size_t max_size = kMaxVarintSize) {
  if (end - input >= 2) [[likely]] {
    const uint64_t first = static_cast<uint8_t>(input[0]);
    if (first < 0x80) {
      value = first;
      return input + 1;
    }
    const uint64_t second = static_cast<uint8_t>(input[1]);
    if (second < 0x80) {
      value = (first & 0x7f) | second << 7;
      return input + 2;
    }
  }
  value = 0;
  for (size_t i = 0; i < max_size && input != end; ++i) {
    const uint64_t byte = static_cast<uint8_t>(*input++);
    value |= (byte & 0x7f) << (7 * i);
    if (byte < 0x80) return input;
  }
  return nullptr;
}

struct Field {
  uint32_t number() const { return tag >> 3; }

  uint32_t tag = 0;        // Compare with VarintTag() or BytesTag().
  uint64_t value = 0;      // Set for Type::kVarint.
  std::string_view bytes;  // Set for the other types.
};

// Iterates over the top-level fields of a message. Rejects whatever protobuf's parser rejects at
// that level, and also groups.
class FieldReader {
 public:
  explicit FieldReader(std::string_view encoded)
      : position_(encoded.data()), end_(encoded.data() + encoded.size()) {}

  // Returns false at the end of the input or at a malformed field. done() distinguishes the two.
  [[gnu::always_inline]] bool Next(Field& field) {
    if (position_ == end_) return false;
    constexpr size_t kMaxPrefixSize = 5;
    uint64_t tag = 0;
    const char* input = ReadVarint(position_, end_, tag, kMaxPrefixSize);
    if (input == nullptr || tag < 8 || tag > UINT32_MAX) return false;
    field.tag = static_cast<uint32_t>(tag);
    const auto type = static_cast<Type>(tag & 7);
    uint64_t size = 0;
    if (type == Type::kBytes) [[likely]] {
      input = ReadVarint(input, end_, size, kMaxPrefixSize);
    } else if (type == Type::kVarint) {
      input = ReadVarint(input, end_, field.value);
    } else if (type == Type::kFixed64 || type == Type::kFixed32) {
      size = type == Type::kFixed64 ? 8 : 4;
    } else {
      return false;
    }
    if (input == nullptr || size > static_cast<uint64_t>(end_ - input)) return false;
    field.bytes = {input, size};
    position_ = input + size;
    return true;
  }

  bool done() const { return position_ == end_; }
  // The start of the next field.
  const char* position() const { return position_; }

 private:
  const char* position_;
  const char* end_;
};

constexpr size_t VarintSize(uint64_t value) {
  return value < 0x80 ? 1 : (static_cast<size_t>(std::bit_width(value)) + 6) / 7;
}
constexpr size_t VarintFieldSize(uint64_t value) { return 1 + VarintSize(value); }
constexpr size_t BytesFieldSize(size_t size) { return 1 + VarintSize(size) + size; }

// Each write function requires the capacity that its size function returns, and returns the
// position after the bytes written.
inline char* WriteVarint(char* output, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *output++ = static_cast<char>(value | 0x80);
  *output++ = static_cast<char>(value);
  return output;
}

inline char* WriteRaw(char* output, std::string_view bytes) {
  if (!bytes.empty()) std::memcpy(output, bytes.data(), bytes.size());
  return output + bytes.size();
}

inline char* WriteVarintField(char* output, int number, uint64_t value) {
  *output++ = static_cast<char>(VarintTag(number));
  return WriteVarint(output, value);
}

// Writes the tag and length of a field. The caller then writes its `size` bytes.
inline char* WriteBytesPrefix(char* output, int number, size_t size) {
  *output++ = static_cast<char>(BytesTag(number));
  return WriteVarint(output, size);
}

inline char* WriteBytesField(char* output, int number, std::string_view bytes) {
  return WriteRaw(WriteBytesPrefix(output, number, bytes.size()), bytes);
}

// These encode google.protobuf.Duration, and also Timestamp as the duration since the Unix epoch.
constexpr size_t kMaxDurationFieldSize = 2 + 2 * (1 + kMaxVarintSize);
char* WriteDurationField(char* output, int number, absl::Duration duration);
bool ReadDuration(std::string_view encoded, absl::Duration& duration);

}  // namespace subgate::wire
