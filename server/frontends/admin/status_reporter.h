// Builds the report that the status page and `subgate status` show.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/broker/broker.h"
#include "server/broker/status_source.h"
#include "server/broker/websub_admin.h"

namespace subgate {

class ActivitySampler;

// Thread-safe.
class StatusReporter final : public StatusSource {
 public:
  using AddBridges = std::function<void(v1::GetStatusResponse&)>;

  StatusReporter(std::string version, Broker& broker, WebSubAdmin& websub, AddBridges add_bridges,
                 const Environment& environment);

  absl::Status GetStatus(v1::GetStatusResponse& status) const override;

 private:
  void AddSubscriptions(v1::GetStatusResponse& status) const;
  absl::Status AddDurables(v1::GetStatusResponse& status) const;
  absl::Status AddWebSub(v1::GetStatusResponse& status) const;

  const std::string version_;
  Broker& broker_;
  WebSubAdmin& websub_;
  const AddBridges add_bridges_;
  const Environment environment_;
  const absl::Time start_time_;
  const std::shared_ptr<ActivitySampler> activity_sampler_;
};

}  // namespace subgate
