// Ownership of a registration, such as a listener, a watch or a metrics collector.
#pragma once

#include <functional>
#include <utility>

namespace subgate {

// Runs its release function exactly once: when it is destroyed, assigned to or reset. Move-only.
class [[nodiscard]] ScopedHandle {
 public:
  ScopedHandle() = default;
  explicit ScopedHandle(std::move_only_function<void()> release) : release_(std::move(release)) {}
  ScopedHandle(ScopedHandle&& other) noexcept : release_(std::exchange(other.release_, nullptr)) {}
  ScopedHandle& operator=(ScopedHandle other) noexcept {
    release_.swap(other.release_);
    return *this;
  }
  ~ScopedHandle() { Reset(); }

  explicit operator bool() const { return release_ != nullptr; }

  void Reset() {
    std::move_only_function<void()> release = std::exchange(release_, nullptr);
    if (release) release();
  }

 private:
  std::move_only_function<void()> release_;
};

}  // namespace subgate
