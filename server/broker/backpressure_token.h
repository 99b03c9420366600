// Keeps a publisher paused while one or more receivers have no capacity.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "server/util/scoped_handle.h"

namespace subgate {

// The publisher resumes when the token and all of its shares are destroyed. That runs the
// publisher's callback, so destroy a token with no lock held. Move-only.
class BackpressureToken {
 public:
  explicit BackpressureToken(std::move_only_function<void()> resume)
      : resume_(std::make_shared<ScopedHandle>(std::move(resume))) {}
  BackpressureToken(BackpressureToken&&) = default;
  BackpressureToken& operator=(BackpressureToken&&) = default;

  // Returns a token for one more receiver that the publisher must wait for.
  BackpressureToken Share() const { return *this; }

 private:
  BackpressureToken(const BackpressureToken&) = default;

  std::shared_ptr<ScopedHandle> resume_;
};

}  // namespace subgate
