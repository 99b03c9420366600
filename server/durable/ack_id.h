// An ack id encodes the position of its message, so it stays valid across restarts and needs no
// lookup table. Its text is five fixed-width numbers in URL-safe base 64.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "server/durable/records.h"

namespace subgate::durable {

struct AckId {
  static constexpr size_t kSize = 22;
  static constexpr uint32_t kConsumerMask = (1 << 24) - 1;
  static constexpr uint32_t kDeliveryMask = (1 << 12) - 1;

  uint32_t token = 0;  // SettingsRow::token.
  uint64_t block = 0;
  uint32_t index = 0;
  // The consumer's id and the message's delivery count distinguish deliveries of one message.
  uint32_t consumer = 0;
  uint32_t delivery = 0;

  MessagePosition position() const { return {block, index}; }

  // Writes kSize characters, and returns the end of the output.
  char* Write(char* output) const {
    WriteDigits<6>(output, token);
    WriteDigits<8>(output + 6, block);
    WriteDigits<2>(output + 14, index);
    WriteDigits<4>(output + 16, consumer);
    WriteDigits<2>(output + 20, delivery);
    return output + kSize;
  }

  // Returns nullopt if `text` is not an ack id.
  static std::optional<AckId> Parse(std::string_view text) {
    if (text.size() != kSize) return std::nullopt;
    const char* input = text.data();
    uint8_t digit_bits = 0;
    const uint64_t token = ReadDigits<6>(input, digit_bits);
    const AckId id{.token = static_cast<uint32_t>(token),
                   .block = ReadDigits<8>(input + 6, digit_bits),
                   .index = static_cast<uint32_t>(ReadDigits<2>(input + 14, digit_bits)),
                   .consumer = static_cast<uint32_t>(ReadDigits<4>(input + 16, digit_bits)),
                   .delivery = static_cast<uint32_t>(ReadDigits<2>(input + 20, digit_bits))};
    if (digit_bits >= kAlphabet.size() || token > UINT32_MAX || id.index >= kMaxBlockMessages) {
      return std::nullopt;
    }
    return id;
  }

 private:
  static constexpr std::string_view kAlphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  // The value of each character, or 0xff if it is not in kAlphabet.
  static constexpr std::array<uint8_t, 256> kDigitValues = [] {
    std::array<uint8_t, 256> values{};
    values.fill(0xff);
    for (size_t i = 0; i < kAlphabet.size(); ++i) values[static_cast<uint8_t>(kAlphabet[i])] = i;
    return values;
  }();

  template <int kWidth>
  static void WriteDigits(char* output, uint64_t number) {
#pragma GCC unroll 8
    for (int i = 0; i < kWidth; ++i) output[i] = kAlphabet[(number >> (6 * (kWidth - 1 - i))) & 63];
  }

  // Also ORs each digit into `digit_bits`, so that one comparison detects an invalid character.
  template <int kWidth>
  static uint64_t ReadDigits(const char* input, uint8_t& digit_bits) {
    uint64_t number = 0;
#pragma GCC unroll 8
    for (int i = 0; i < kWidth; ++i) {
      const uint8_t digit = kDigitValues[static_cast<uint8_t>(input[i])];
      digit_bits |= digit;
      number = (number << 6) | digit;
    }
    return number;
  }
};

}  // namespace subgate::durable
