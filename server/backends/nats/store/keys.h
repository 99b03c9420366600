// The keys of the bucket. Those that end in a slash are prefixes.
#pragma once

#include <string>

#include "absl/time/time.h"

namespace subgate::nats::js {

// A pattern that some durable has, or is about to have.
inline const std::string kPatternKey = "pattern/";
// The term of the keeper that may create durables.
inline const std::string kTermKey = "term";
// A running gateway, and the revision up to which it has read.
inline const std::string kMemberKey = "member/";
// MetadataStore's keys, and its leases with the gateways that hold them.
inline const std::string kEdgeKey = "edge/";
inline const std::string kLeaseKey = "lease/";

// A gateway trusts its copy for this long from the start of a write of its member key. That
// outlasts most elections in JetStream. It is also how long the creation of a durable waits for a
// gateway that has died.
constexpr absl::Duration kMemberLease = absl::Seconds(8);

}  // namespace subgate::nats::js
