// A live subscription, with at-most-once delivery and gap reporting.
#pragma once

#include <memory>

#include "client/cpp/src/subscriber.h"

namespace subgate::client {

// `options` must be valid.
std::shared_ptr<Subscriber> CreateLiveSubscriber(std::shared_ptr<Connection> connection,
                                                 SubscribeOptions options, MessageHandler handler);

}  // namespace subgate::client
