// Appends protobuf fields to a string, for responses on which generated code would be too slow.
#pragma once

#include <string>
#include <string_view>

#include "wire/fields.h"

namespace subgate {

inline void AppendVarintField(std::string& output, int field_number, uint64_t value) {
  char field[1 + wire::kMaxVarintSize];
  output.append(field, wire::WriteVarintField(field, field_number, value));
}

inline void AppendBytesField(std::string& output, int field_number, std::string_view bytes) {
  char prefix[1 + wire::kMaxVarintSize];
  output.append(prefix, wire::WriteBytesPrefix(prefix, field_number, bytes.size()));
  output.append(bytes);
}

inline void AppendDurationField(std::string& output, int field_number, absl::Duration duration) {
  char field[wire::kMaxDurationFieldSize];
  output.append(field, wire::WriteDurationField(field, field_number, duration));
}

}  // namespace subgate
