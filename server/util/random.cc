#include "server/util/random.h"

#include <sys/random.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace subgate {

uint64_t GenerateSecureRandom() {
  static thread_local std::array<uint64_t, 512> numbers;
  static thread_local size_t remaining_count = 0;
  while (remaining_count == 0) {
    // A signal can cut a read short.
    const ssize_t size = getrandom(numbers.data(), sizeof numbers, 0);
    if (size < 0 && errno != EINTR) {
      std::perror("getrandom");
      std::abort();
    }
    remaining_count = size < 0 ? 0 : static_cast<size_t>(size) / sizeof(uint64_t);
  }
  return numbers[--remaining_count];
}

}  // namespace subgate
