// A consumer of a durable subscription, with at-least-once delivery.
#pragma once

#include <memory>

#include "client/cpp/src/subscriber.h"

namespace subgate::client {

// `options` must be valid.
std::shared_ptr<Subscriber> CreateConsumer(std::shared_ptr<Connection> connection,
                                           const ConsumeOptions& options, DurableHandler handler);

}  // namespace subgate::client
