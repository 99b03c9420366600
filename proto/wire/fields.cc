#include "wire/fields.h"

namespace subgate::wire {

char* WriteDurationField(char* output, int number, absl::Duration duration) {
  const auto seconds =
      static_cast<uint64_t>(absl::IDivDuration(duration, absl::Seconds(1), &duration));
  const auto nanos = static_cast<uint64_t>(absl::ToInt64Nanoseconds(duration));
  output = WriteBytesPrefix(output, number, VarintFieldSize(seconds) + VarintFieldSize(nanos));
  output = WriteVarintField(output, 1, seconds);
  return WriteVarintField(output, 2, nanos);
}

bool ReadDuration(std::string_view encoded, absl::Duration& duration) {
  int64_t seconds = 0;
  int32_t nanos = 0;
  FieldReader reader(encoded);
  for (Field field; reader.Next(field);) {
    if (field.tag == VarintTag(1)) seconds = static_cast<int64_t>(field.value);
    if (field.tag == VarintTag(2)) nanos = static_cast<int32_t>(field.value);
  }
  duration = absl::Seconds(seconds) + absl::Nanoseconds(nanos);
  return reader.done();
}

}  // namespace subgate::wire
