// Compares the result of Batch::Scan() with that of the generated parser.
#pragma once

#include <google/protobuf/util/message_differencer.h>
#include <gtest/gtest.h>

#include "server/broker/batch.h"
#include "subgate/v1/pubsub.pb.h"
#include "wire/subject.h"

namespace subgate {

inline v1::Message RemoveGatewayFields(v1::Message message) {
  message.clear_expire_time();
  message.clear_ack_id();
  message.clear_sequence();
  message.clear_delivery_attempt();
  message.clear_publish_time();
  message.DiscardUnknownFields();
  return message;
}

inline bool HasValidSubjects(const v1::Message& message) {
  return wire::CheckSubject(message.subject()).ok() &&
         (message.reply_to().empty() || wire::CheckSubject(message.reply_to()).ok());
}

inline void ExpectSameMessages(const Batch& batch, const v1::PublishRequest& sent) {
  using google::protobuf::util::MessageDifferencer;
  v1::SubscribeResponse received;
  ASSERT_TRUE(received.ParseFromString(std::string(batch.bytes().view())));
  ASSERT_FALSE(received.has_notice());
  ASSERT_EQ(received.messages_size(), sent.messages_size());
  ASSERT_EQ(batch.size(), static_cast<size_t>(sent.messages_size()));
  for (int i = 0; i < sent.messages_size(); ++i) {
    const v1::Message& message = received.messages(i);
    ASSERT_TRUE(MessageDifferencer::Equals(message, RemoveGatewayFields(sent.messages(i))));
    ASSERT_TRUE(HasValidSubjects(message));
    ASSERT_EQ(batch.subject(i), message.subject());
    ASSERT_EQ(batch.GetView(i).data(), message.data());
    ASSERT_EQ(batch.GetView(i).id(), message.id());
    ASSERT_EQ(batch.GetView(i).headers().size(), message.headers().size());
    ASSERT_EQ(batch.entry(i).has_id, !message.id().empty());
    ASSERT_EQ(batch.entry(i).has_key, !message.key().empty());
    if (batch.entry(i).same_subject) {
      ASSERT_EQ(batch.subject(i), batch.subject(i - 1));
    }
  }
}

}  // namespace subgate
