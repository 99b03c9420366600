// The frontends' state and leases, in the bucket.
#pragma once

#include <map>
#include <string>

#include "server/backends/nats/store/bucket.h"
#include "server/broker/metadata_store.h"

namespace subgate::nats::js {

class SharedState final : public MetadataStore {
 public:
  SharedState(Bucket& bucket, Clock& clock) : bucket_(bucket), clock_(clock) {}

  absl::Status Put(std::string_view key, std::string_view value) override;
  absl::Status Delete(std::string_view key) override;
  absl::Status DeleteIf(std::string_view key,
                        const std::function<bool(std::string_view value)>& predicate) override;
  absl::StatusOr<std::optional<std::string>> Get(std::string_view key) override;
  absl::StatusOr<std::vector<std::pair<std::string, std::string>>> List(
      std::string_view prefix) override;
  ScopedHandle Watch(std::string_view prefix,
                     std::function<void(std::string_view key)> changed) override;
  absl::StatusOr<bool> AcquireLease(std::string_view name) override;

  // For when the frontends have stopped: lets other gateways take this one's leases at once.
  void GiveUpLeases();

 private:
  absl::Status Set(std::string_view key, const std::optional<std::string>& value);

  Bucket& bucket_;
  Clock& clock_;
};

}  // namespace subgate::nats::js
