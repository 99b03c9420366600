#include "server/backends/nats/message.h"

#include <nats/nats.h>

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::nats {
namespace {

bool HasHeaders(natsMsg* message) {
  const char** names = nullptr;
  int name_count = 0;
  if (natsMsgHeader_Keys(message, &names, &name_count) == NATS_NOT_FOUND) return false;
  std::free(static_cast<void*>(names));
  return true;
}

// natsMsg_Destroy() wakes nats.c's garbage collector thread, which is expensive compared to a
// small message. Destroying messages in batches shares one wake-up among them.
class MessageDestructionBatch {
 public:
  MessageDestructionBatch() = default;
  MessageDestructionBatch(const MessageDestructionBatch&) = delete;
  MessageDestructionBatch& operator=(const MessageDestructionBatch&) = delete;
  ~MessageDestructionBatch() { DestroyAll(); }

  void Add(natsMsg* message) {
    messages_.push_back(message);
    size_bytes_ += static_cast<size_t>(natsMsg_GetDataLength(message));
    if (HasHeaders(message)) size_bytes_ += kAssumedHeaderBytes;
    if (messages_.size() == kMaxMessageCount || size_bytes_ >= kMaxSizeBytes) DestroyAll();
  }

 private:
  static constexpr size_t kMaxMessageCount = 2048;
  static constexpr size_t kMaxSizeBytes = size_t{1} << 20;
  // nats.c does not report the size of headers. This limits a batch to 32 messages that have any.
  static constexpr size_t kAssumedHeaderBytes = kMaxSizeBytes / 32;

  void DestroyAll() {
    for (natsMsg* const message : messages_) natsMsg_Destroy(message);
    messages_.clear();
    size_bytes_ = 0;
  }

  std::vector<natsMsg*> messages_;
  size_t size_bytes_ = 0;
};

}  // namespace

size_t OutboundMessage::payload_size() const {
  size_t size = data.size();
  if (!headers.empty()) size += std::string_view("NATS/1.0\r\n\r\n").size();
  for (const auto& [name, value] : headers) {
    size += name.size() + value.size() + std::string_view(": \r\n").size();
  }
  return size;
}

absl::Status CheckPayloadSize(size_t payload_size, size_t max_payload) {
  if (payload_size <= max_payload) return absl::OkStatus();
  return wire::Error(
      wire::Reason::kMessageTooLarge,
      absl::StrCat("the message has ", payload_size, " bytes on NATS, headers included, and ",
                   "NATS's max_payload is ", max_payload, "; split it or raise max_payload"));
}

void InboundMessage::Deleter::operator()(natsMsg* message) const {
  thread_local MessageDestructionBatch batch;
  batch.Add(message);
}

std::string_view InboundMessage::subject() const { return natsMsg_GetSubject(message_.get()); }

std::string_view InboundMessage::reply() const {
  const char* const reply = natsMsg_GetReply(message_.get());
  return reply == nullptr ? std::string_view() : reply;
}

std::string_view InboundMessage::data() const {
  return {natsMsg_GetData(message_.get()),
          static_cast<size_t>(natsMsg_GetDataLength(message_.get()))};
}

std::optional<std::string_view> InboundMessage::FindHeader(const char* name) const {
  const char* value = nullptr;
  if (natsMsgHeader_Get(message_.get(), name, &value) != NATS_OK) return std::nullopt;
  return value;
}

std::vector<wire::Header> InboundMessage::GetHeaders() const {
  std::vector<wire::Header> headers;
  const char** names = nullptr;
  int name_count = 0;
  if (natsMsgHeader_Keys(message_.get(), &names, &name_count) != NATS_OK) return headers;
  headers.reserve(static_cast<size_t>(name_count));
  for (const char* const name : std::span(names, static_cast<size_t>(name_count))) {
    const char** values = nullptr;
    int value_count = 0;
    if (natsMsgHeader_Values(message_.get(), name, &values, &value_count) != NATS_OK) continue;
    for (int i = 0; i < value_count; ++i) headers.emplace_back(name, values[i]);
    std::free(static_cast<void*>(values));
  }
  std::free(static_cast<void*>(names));
  return headers;
}

int InboundMessage::status_code() const {
  if (!data().empty()) return 0;
  // nats.c exposes the status line as this header.
  const std::string_view text = FindHeader("Status").value_or("");
  int code = 0;
  return text.size() == 3 && absl::SimpleAtoi(wire::ToAbsl(text), &code) ? code : 0;
}

}  // namespace subgate::nats
