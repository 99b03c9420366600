// The exception to atomic batches: replies go to unrelated requesters, so an invalid reply must not
// fail the others.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "server/broker/broker.h"

namespace subgate {

struct RejectedReplies {
  std::vector<size_t> indexes;  // In the request, ascending.
  absl::Status error;           // Describes the first one.
};

struct PartialReplyBatch {
  Batch valid_replies;
  RejectedReplies rejected;
};

// Splits a publish request that Batch::Scan() rejected. Returns nullopt unless it has both valid
// and invalid messages, and every subject is a reply address or is empty. A responder produces an
// empty subject when it replies to a message that is not a request.
std::optional<PartialReplyBatch> ExtractValidReplies(std::string_view request,
                                                     const Environment& environment);

}  // namespace subgate
