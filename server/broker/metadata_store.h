// A small persistent key-value store for the frontends' records, with leases for work that only one
// gateway may do at a time. Gateways on one NATS cluster share it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/util/scoped_handle.h"

namespace subgate {

constexpr absl::Duration kLeaseDuration = absl::Seconds(6);

// Each frontend uses its own key prefix. Thread-safe. Calls block on the disk or the network, so do
// not make them on an event loop. A change is persisted when the call returns.
class MetadataStore {
 public:
  virtual ~MetadataStore() = default;

  // Whether other gateways can share the store. It does not block.
  virtual bool shared() const { return true; }

  virtual absl::Status Put(std::string_view key, std::string_view value) = 0;
  virtual absl::Status Delete(std::string_view key) = 0;
  virtual absl::StatusOr<std::optional<std::string>> Get(std::string_view key) = 0;
  // Deletes `key` if `predicate` accepts its value. A shared store overrides this, to make it
  // atomic with respect to other gateways.
  virtual absl::Status DeleteIf(std::string_view key,
                                const std::function<bool(std::string_view value)>& predicate) {
    const absl::StatusOr<std::optional<std::string>> value = Get(key);
    return value.ok() && value->has_value() && predicate(**value) ? Delete(key) : value.status();
  }
  // Keys and values, sorted by key.
  virtual absl::StatusOr<std::vector<std::pair<std::string, std::string>>> List(
      std::string_view prefix) = 0;

  // Until the handle is released, calls `changed` with each key under `prefix` that another gateway
  // puts or deletes, or with an empty key if changes may have been missed. `changed` runs on any
  // thread and must not block.
  virtual ScopedHandle Watch(std::string_view prefix,
                             std::function<void(std::string_view key)> changed) = 0;

  // Acquires or renews a lease. If it returns true, no other gateway acquires that lease for
  // kLeaseDuration from the start of the call.
  virtual absl::StatusOr<bool> AcquireLease(std::string_view name) = 0;
};

}  // namespace subgate
