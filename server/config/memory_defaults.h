// The defaults that are derived from --max-memory.
#pragma once

#include <cstddef>

#include "server/config/settings.h"

namespace subgate {

constexpr size_t kMinMemory = size_t{64} << 20;
constexpr size_t kMinStoreMemory = size_t{32} << 20;

// Marks those settings as unset. Call it before reading the user's settings.
void ClearMemoryDefaults(Settings& settings);
// Assigns the default to each of those settings that is still unset.
void ApplyMemoryDefaults(Settings& settings);

// Never returns kAuto.
Window ResolveGrpcWindow(const Settings& settings);

}  // namespace subgate
