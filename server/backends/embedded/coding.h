// The serialization of stored rows. A struct lists its fields once, in a static function
// `Fields(value, code)`, where `code` is an Encoder or a Decoder.
//
//   number, bool   varint; also for an enum
//   duration       varint of nanoseconds
//   time           the duration since the Unix epoch
//   string         varint(size), bytes
//   list           varint(count), elements
//   optional       bool, [value]
//   struct         its fields
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/time/time.h"
#include "wire/fields.h"

namespace subgate::embedded {

// Specialize this template for a struct that cannot declare Fields() itself.
template <typename Struct>
struct Coding {
  static void Fields(auto& value, auto& code) { Struct::Fields(value, code); }
};

template <typename Value>
concept Scalar = std::integral<Value> || std::is_enum_v<Value>;

// Appends values to `output`.
class Encoder {
 public:
  explicit Encoder(std::string& output) : output_(output) {}

  template <typename... Values>
  void operator()(const Values&... values) {
    (Write(values), ...);
  }

 private:
  template <Scalar Number>
  void Write(Number number) {
    auto rest = static_cast<uint64_t>(number);
    for (; rest >= 0x80; rest >>= 7) output_.push_back(static_cast<char>(rest | 0x80));
    output_.push_back(static_cast<char>(rest));
  }
  void Write(absl::Duration duration) { Write(absl::ToInt64Nanoseconds(duration)); }
  void Write(absl::Time time) { Write(absl::ToUnixNanos(time)); }
  void Write(std::string_view text) {
    Write(text.size());
    output_.append(text);
  }
  template <typename Element>
  void Write(const std::vector<Element>& list) {
    Write(list.size());
    for (const Element& element : list) Write(element);
  }
  void Write(const std::string& text) { Write(std::string_view(text)); }
  template <typename Value>
  void Write(const std::optional<Value>& value) {
    Write(value.has_value());
    if (value) Write(*value);
  }
  template <typename Struct>
    requires std::is_class_v<Struct>
  void Write(const Struct& value) {
    Coding<Struct>::Fields(value, *this);
  }

  std::string& output_;
};

// After a malformed value, every read yields zero and succeeded() returns false. A decoded
// string_view points into `encoded`.
class Decoder {
 public:
  explicit Decoder(std::string_view encoded)
      : position_(encoded.data()), end_(encoded.data() + encoded.size()) {}

  template <typename... Values>
  void operator()(Values&... values) {
    (Read(values), ...);
  }
  uint64_t ReadNumber() {
    uint64_t value = 0;
    const char* next = wire::ReadVarint(position_, end_, value);
    if (next == nullptr) {
      MarkMalformed();
      return 0;
    }
    position_ = next;
    return value;
  }
  // Reads a number of elements, which cannot exceed the number of remaining bytes.
  size_t ReadCount() {
    const uint64_t count = ReadNumber();
    if (count <= static_cast<uint64_t>(end_ - position_)) return count;
    MarkMalformed();
    return 0;
  }
  void MarkMalformed() {
    position_ = end_;
    is_malformed_ = true;
  }
  // True if the whole input was read and was well formed.
  bool succeeded() const { return !is_malformed_ && position_ == end_; }

 private:
  template <Scalar Integer>
  void Read(Integer& number) {
    number = static_cast<Integer>(ReadNumber());
  }
  void Read(absl::Duration& duration) {
    duration = absl::Nanoseconds(static_cast<int64_t>(ReadNumber()));
  }
  void Read(absl::Time& time) { time = absl::FromUnixNanos(static_cast<int64_t>(ReadNumber())); }
  void Read(std::string_view& text) {
    const size_t size = ReadCount();
    text = {position_, size};
    position_ += size;
  }
  void Read(std::string& text) {
    std::string_view view;
    Read(view);
    text = view;
  }
  template <typename Element>
  void Read(std::vector<Element>& list) {
    list.resize(ReadCount());
    for (Element& element : list) Read(element);
  }
  template <typename Value>
  void Read(std::optional<Value>& value) {
    value.reset();
    if (ReadNumber() != 0) Read(value.emplace());
  }
  template <typename Struct>
    requires std::is_class_v<Struct>
  void Read(Struct& value) {
    Coding<Struct>::Fields(value, *this);
  }

  const char* position_;
  const char* end_;
  bool is_malformed_ = false;
};

}  // namespace subgate::embedded
