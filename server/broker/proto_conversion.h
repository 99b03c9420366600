// Converts the broker's types to the API's protobuf messages.
#pragma once

#include "server/broker/durables.h"
#include "subgate/v1/admin.pb.h"

namespace subgate {

// Sets a Duration, or a Timestamp from the time since the Unix epoch.
void SetTime(absl::Duration time, auto* out) {
  out->set_seconds(absl::IDivDuration(time, absl::Seconds(1), &time));
  out->set_nanos(static_cast<int32_t>(absl::ToInt64Nanoseconds(time)));
}

void Describe(const DurableInfo& info, v1::Durable& out);

}  // namespace subgate
