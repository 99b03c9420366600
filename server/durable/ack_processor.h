// Validates the changes of an Ack call and routes them to their durables.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "server/broker/durables.h"
#include "server/durable/engine_context.h"

namespace subgate::durable {

// Implements Durables::Ack().
void ApplyAckChanges(EngineContext& engine, std::span<const AckChange> changes, AckDone done,
                     std::optional<std::string_view> owner) ABSL_LOCKS_EXCLUDED(engine_mutex);

}  // namespace subgate::durable
