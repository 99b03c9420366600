#include "server/backends/nats/queue_group_forwarder.h"

#include <memory>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/backends/nats/encoding.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::nats {
namespace {

std::string MakeForwardingPrefix(const std::string& gateway_name) {
  return absl::StrCat(kPrivatePrefix, "live.give.", gateway_name, ".");
}

// Returns the messages in [begin, end), without copying their bytes.
Batch SliceBatch(const Batch& batch, size_t begin, size_t end) {
  const uint32_t offset = batch.entry(begin).offset;
  const Batch::Entry& last = batch.entry(end - 1);
  return Batch::FromValidatedRecords(batch.bytes().Slice(offset, last.offset + last.size - offset));
}

}  // namespace

QueueGroupForwarder::QueueGroupForwarder(const std::string& gateway_name, Connection& connection,
                                         PeerRegistry& peers, InboundBatcher& batcher,
                                         const Environment& environment)
    : connection_(connection),
      peers_(peers),
      batcher_(batcher),
      environment_(environment),
      metrics_(environment.metrics),
      local_prefix_(MakeForwardingPrefix(gateway_name)),
      subscription_(connection.Subscribe(
          local_prefix_ + ">", "",
          [this](const InboundMessage& message) { HandleForwardedMessage(message); })) {}

void QueueGroupForwarder::ForwardMessages(const Batch& messages, std::string_view group) {
  const std::string group_token = absl::WebSafeBase64Escape(wire::ToAbsl(group));
  for (size_t begin = 0, end = 0; begin < messages.size(); begin = end) {
    end = messages.FindRunEnd(begin);
    ++pending_run_count_;
    auto on_result = [this, run = SliceBatch(messages, begin, end),
                      group_token](const absl::StatusOr<std::string>& gateway_name) {
      if (gateway_name.ok() && !gateway_name->empty()) {
        SendRun(run, absl::StrCat(MakeForwardingPrefix(*gateway_name), group_token, "."));
      } else {
        metrics_.dropped_no_member.Add(static_cast<int64_t>(run.size()));
        --pending_run_count_;
      }
    };
    peers_.FindReceiver(messages.subject(begin), group, std::move(on_result));
  }
}

void QueueGroupForwarder::SendRun(Batch run, const std::string& subject_prefix) {
  const auto message_count = static_cast<int64_t>(run.size());
  std::string subject = subject_prefix + std::string(run.subject(0));
  auto write = [this, subject = std::move(subject), run = std::move(run)](MessageWriter& writer) {
    const absl::Time now = environment_.clock.WallTime();
    MessageEncoder encoder;
    absl::Status status;
    for (size_t i = 0; i < run.size(); ++i) {
      OutboundMessage message = encoder.Encode(run.GetView(i), /*stored=*/false, now);
      message.subject = subject;
      status.Update(writer.Write(message));
    }
    return status;
  };
  connection_.Post(std::move(write), [this, message_count](const absl::Status& status) {
    metrics::Counter& counter = status.ok() ? metrics_.forwarded : metrics_.dropped_no_member;
    counter.Add(message_count);
    --pending_run_count_;
  });
}

void QueueGroupForwarder::HandleForwardedMessage(const InboundMessage& message) {
  std::string_view subject = message.subject().substr(local_prefix_.size());
  const std::string_view group_token = PopToken(subject);
  const auto origin = std::make_shared<router::Origin>();
  if (!absl::WebSafeBase64Unescape(wire::ToAbsl(group_token), &origin->group)) return;
  if (!wire::CheckName("queue group", origin->group).ok() || wire::IsInbox(subject)) return;
  batcher_.AddMessage(message, subject, origin);
}

}  // namespace subgate::nats
