// Converts between messages and Kafka records. docs/bridges.md lists the field mapping.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "server/frontends/kafka/client.h"
#include "wire/message.h"

namespace subgate::bridges::kafka {

// Queues a copy of `message` for `topic`. `hop`, unless it is empty, is appended to the message's
// hops (see loop_detection.h). The delivery report carries `opaque`.
rd_kafka_resp_err_t ProduceMessage(rd_kafka_t* producer, rd_kafka_topic_t* topic,
                                   const wire::MessageView& message, std::string_view hop,
                                   void* opaque);

// Converts the records of one route to messages. message() points into the record, and is valid
// until the next Read().
class RecordReader {
 public:
  // `hop` is that of the route's topic.
  RecordReader(const Options& options, const Route& route, std::string hop);

  // Fails if the route maps the record to no subject. The message's id is set even then.
  absl::Status Read(const rd_kafka_message_t& record);

  const wire::OutgoingMessage& message() const { return message_; }
  // True if this bridge produced the record from the subject that it would now be published on.
  bool is_echo() const { return produced_by_this_bridge_ && original_subject_ == message_.subject; }

 private:
  void ReadHeaders(const rd_kafka_message_t& record);
  void SetMessageId(const rd_kafka_message_t& record);
  // Removes the last header called `name`, ignoring case, and returns its value.
  std::string_view ExtractHeader(std::string_view name);
  absl::Status ResolveSubject(std::string_view key);
  std::string_view StoreString(std::string text) {
    return string_storage_.emplace_back(std::move(text));
  }

  const Route& route_;
  const std::string hop_;
  const std::string id_prefix_;
  const size_t wildcard_count_;

  wire::OutgoingMessage message_;
  std::string id_;
  std::string hops_storage_;
  std::string_view original_subject_;
  bool produced_by_this_bridge_ = false;
  std::vector<wire::Header> headers_;
  std::deque<std::string> string_storage_;
};

}  // namespace subgate::bridges::kafka
