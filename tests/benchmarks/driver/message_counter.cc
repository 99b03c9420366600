#include "tests/benchmarks/driver/message_counter.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"
#include "tests/benchmarks/driver/connection.h"

namespace subgate::bench {

PayloadGenerator::PayloadGenerator(uint64_t publisher, size_t size)
    : mixed_(size == kMixedSize),
      first_message_id_(publisher << kSequenceBits),
      payload_(mixed_ ? kMaxMixedSize : size, '\0') {
  std::minstd_rand random(publisher + 1);
  std::ranges::generate(payload_, [&] { return static_cast<char>(random()); });
}

void MessageCounter::FailSize(size_t size, size_t expected) {
  Fail(absl::StrCat("wrong size: received ", size, " bytes, expected ", expected));
}

void MessageCounter::FailOrder(uint64_t sequence, uint64_t expected) {
  Fail(absl::StrCat("out of order: received message ", sequence, ", expected ", expected));
}

}  // namespace subgate::bench
