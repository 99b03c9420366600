// Numbers the messages of a run, and checks that they arrive complete and in order.
//
//   payload = id (8 bytes: publisher << 56 | sequence), send time (8 bytes), padding
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace subgate::bench {

constexpr size_t kMinPayloadSize = 16;
// As a payload size, it selects ComputeMixedSize(). Needs one publisher and ordered delivery.
constexpr size_t kMixedSize = 0;
constexpr size_t kMaxMixedSize = 1'000'000;
constexpr size_t kMaxPublishers = 64;
constexpr int kSequenceBits = 56;

inline uint64_t ReadWord(std::string_view data, size_t index) {
  uint64_t word = 0;
  std::memcpy(&word, data.data() + index * sizeof word, sizeof word);
  return word;
}

inline int64_t ReadSendTime(std::string_view data) {
  return static_cast<int64_t>(ReadWord(data, 1));
}

// The sum of these hashes detects a loss that a duplicate hides from the count.
inline uint64_t HashMessageId(uint64_t message_id) {
  const uint64_t product = message_id * 0x9e3779b97f4a7c15;
  return product ^ product >> 29;
}

// Returns 0 or a power of two from 16 bytes up, with a uniform distribution.
inline size_t ComputeMixedSize(uint64_t sequence) {
  const size_t power = 3 + HashMessageId(sequence) % 18;
  return power == 3 ? 0 : std::min(size_t{1} << power, kMaxMixedSize);
}

// Generates one publisher's payloads.
class alignas(64) PayloadGenerator {
 public:
  PayloadGenerator(uint64_t publisher, size_t size);

  // Valid until the next call.
  std::string_view Next(int64_t send_time = 0) {
    const uint64_t message_id = first_message_id_ + count_;
    ++count_;
    checksum_ += HashMessageId(message_id);
    std::memcpy(payload_.data(), &message_id, sizeof message_id);
    std::memcpy(payload_.data() + sizeof message_id, &send_time, sizeof send_time);
    return {payload_.data(), mixed_ ? ComputeMixedSize(message_id) : payload_.size()};
  }

  uint64_t count() const { return count_; }
  uint64_t checksum() const { return checksum_; }

 private:
  bool mixed_;
  uint64_t first_message_id_;
  uint64_t count_ = 0;
  uint64_t checksum_ = 0;
  std::string payload_;
};

// The order in which one receiver must see each publisher's sequence numbers.
enum class Order : uint8_t {
  kConsecutive,
  kAscending,  // A member of a queue group.
  kAny,        // Concurrent unary calls.
};

// Counts and verifies the messages of one receiver. One thread adds while others read.
class alignas(64) MessageCounter {
 public:
  MessageCounter(Order order, size_t size) : order_(order), size_(size) {}

  void Add(std::string_view data) {
    const size_t size = size_ == kMixedSize ? ComputeMixedSize(next_[0]) : size_;
    if (data.size() != size) FailSize(data.size(), size);
    const uint64_t message_id = data.empty() ? next_[0] : ReadWord(data, 0);
    const uint64_t sequence = message_id & ((uint64_t{1} << kSequenceBits) - 1);
    uint64_t& next = next_[(message_id >> kSequenceBits) % kMaxPublishers];
    if (sequence != next && order_ != Order::kAny &&
        (order_ == Order::kConsecutive || sequence < next)) {
      FailOrder(sequence, next);
    }
    next = sequence + 1;
    checksum_ += HashMessageId(message_id);
    count_.store(count_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  uint64_t count() const { return count_.load(std::memory_order_acquire); }
  // Valid only once count() shows that all messages have arrived.
  uint64_t checksum() const { return checksum_; }

 private:
  [[noreturn]] static void FailSize(size_t size, size_t expected);
  [[noreturn]] static void FailOrder(uint64_t sequence, uint64_t expected);

  const Order order_;
  const size_t size_;
  std::atomic<uint64_t> count_ = 0;
  uint64_t checksum_ = 0;
  std::array<uint64_t, kMaxPublishers> next_ = {};
};

}  // namespace subgate::bench
