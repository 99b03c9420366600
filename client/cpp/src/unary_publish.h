// Publishes a batch with the unary Publish call, which returns a result for each message.
#pragma once

#include <span>
#include <vector>

#include "client/cpp/src/publisher.h"

namespace subgate::client {

// To preserve order, first waits for all messages queued in `publisher`.
absl::StatusOr<std::vector<PublishResult>> PublishUnary(Connection& connection,
                                                        Publisher& publisher,
                                                        std::span<const OutgoingMessage> messages,
                                                        const PublishOptions& options);

}  // namespace subgate::client
