// Reply addresses. An address encodes its request's slot, so a reply needs no subscription or
// match. It also contains a secret, so only a receiver of the request can reply.
//
//   prefix word(requester << 24 | slot) word(secret)
//
// The prefix is "_INBOX." and, in a cluster, the gateway's name and a dot.
// A word is 16 letters from `a` to `p`: the low nibbles of its bytes, then the high nibbles.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "wire/fields.h"

namespace subgate::router {

class Inbox {
 public:
  static constexpr int kSlotBits = 24;
  static constexpr uint64_t kRequesterMask = UINT64_MAX >> kSlotBits;
  static constexpr size_t kWordsSize = 32;

  Inbox(uint64_t requester, uint32_t slot, uint64_t secret)
      : request_index_(requester << kSlotBits | slot), secret_(secret) {}

  static std::optional<Inbox> Parse(std::string_view subject, std::string_view prefix) {
    if (subject.size() != prefix.size() + kWordsSize || !subject.starts_with(prefix)) {
      return std::nullopt;
    }
    uint64_t words[4];
    std::memcpy(words, subject.data() + prefix.size(), sizeof words);
    uint64_t combined_bits = 0;
    for (uint64_t& word : words) {
      word -= kLetterOffsets;
      combined_bits |= word;
    }
    if ((combined_bits & ~kLowNibbles) != 0) return std::nullopt;
    return Inbox(words[0] | words[1] << 4, words[2] | words[3] << 4);
  }

  // Writes `prefix` and kWordsSize more bytes, and returns the position after them.
  char* Write(char* cursor, std::string_view prefix) const {
    const uint64_t words[] = {EncodeNibbles(request_index_), EncodeNibbles(request_index_ >> 4),
                              EncodeNibbles(secret_), EncodeNibbles(secret_ >> 4)};
    cursor = wire::WriteRaw(cursor, prefix);
    std::memcpy(cursor, words, sizeof words);
    return cursor + sizeof words;
  }

  uint64_t requester() const { return request_index_ >> kSlotBits; }
  uint32_t slot() const { return static_cast<uint32_t>(request_index_ & ((1U << kSlotBits) - 1)); }
  uint64_t secret() const { return secret_; }

 private:
  static constexpr uint64_t kLowNibbles = 0x0f0f0f0f0f0f0f0f;
  static constexpr uint64_t kLetterOffsets = 0x6161616161616161;

  Inbox(uint64_t request_index, uint64_t secret) : request_index_(request_index), secret_(secret) {}
  static uint64_t EncodeNibbles(uint64_t bits) { return (bits & kLowNibbles) + kLetterOffsets; }

  uint64_t request_index_;
  uint64_t secret_;
};

}  // namespace subgate::router
