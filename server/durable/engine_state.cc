#include "server/durable/engine_state.h"

namespace subgate::durable {

Clock::Timer EngineState::RunAt(absl::Time time, std::function<void()> task) {
  return clock().At(time, [weak_state = weak_from_this(), task = std::move(task)] {
    const std::shared_ptr<EngineState> state = weak_state.lock();
    if (state == nullptr) return;
    const EngineLock lock(*state);
    if (!state->stopping()) task();
  });
}

}  // namespace subgate::durable
