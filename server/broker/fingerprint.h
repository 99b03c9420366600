// The hash that identifies a message's subject and id for deduplication.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace subgate {

// The first 16 bytes of SHA-256(subject + " " + id). This is part of the stored format. The hash is
// cryptographic, so that no client can craft an id that suppresses another client's message.
using Fingerprint = std::array<uint32_t, 4>;

Fingerprint ComputeFingerprint(std::string_view subject, std::string_view id);

}  // namespace subgate
