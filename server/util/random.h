// Cryptographically secure random numbers.
#pragma once

#include <cstdint>

namespace subgate {

// Reads the kernel's generator, 4 KiB at a time. Thread-safe.
uint64_t GenerateSecureRandom();

}  // namespace subgate
