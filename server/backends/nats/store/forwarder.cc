#include "server/backends/nats/store/forwarder.h"

#include "absl/strings/str_cat.h"

namespace subgate::nats::js {
namespace {

// Of all that waits for the keeper. Past the first, streams are paused.
constexpr size_t kPauseBytes = size_t{16} << 20;
constexpr size_t kRefuseBytes = size_t{64} << 20;

}  // namespace

absl::Status CheckWaitingRoom(const Uplink& uplink) {
  if (uplink.waiting_bytes() < kRefuseBytes) return absl::OkStatus();
  return wire::Error(wire::Reason::kMemoryBudget,
                     absl::StrCat(kRefuseBytes >> 20,
                                  " MiB of publishes and acks are waiting for JetStream; retry "
                                  "later, or use PublishStream, which is paused instead"));
}

struct Forwarder::Ticket {
  size_t messages = 0;
  bool waits = false;
  Store::OnStored on_stored;
  Store::OnConfirmed on_confirmed;
  // Guarded by the forwarder's mutex.
  std::optional<absl::StatusOr<std::vector<MessageOutcome>>> stored = {};
  std::optional<absl::StatusOr<std::vector<Confirmation>>> confirmed = {};
  bool reported = false;
};

Flow Forwarder::Publish(Store::Publication publication, bool repeatable) {
  const PublishOptions& options = publication.options;
  if (const absl::Status room = CheckWaitingRoom(uplink_); !room.ok() && !options.publisher) {
    publication.on_stored(room);
    return Flow::kContinue;
  }
  const auto ticket = std::make_shared<Ticket>(
      Ticket{publication.batch.size(), options.wait_for.has_value(),
             std::move(publication.on_stored), std::move(publication.on_confirmed)});
  {
    const Lock lock(mutex_);
    line_.push_back(ticket);
  }
  uplink_.Submit({.kind = Kind::kPublish,
                  .body = Pack(PublishCall{options.require, options.wait_for,
                                           std::move(publication.indexes_without_receiver),
                                           publication.batch.bytes().view()}),
                  .repeatable = repeatable,
                  .on_reply = std::bind_front(&Forwarder::OnReply, this, ticket)});
  return uplink_.waiting_bytes() > kPauseBytes ? Flow::kPause : Flow::kContinue;
}

bool Forwarder::OnReply(const std::shared_ptr<Ticket>& ticket, const absl::Status& status,
                        std::string_view body) {
  bool more = false;
  bool late = false;
  {
    const Lock lock(mutex_);
    if (ticket->stored) {
      ticket->confirmed = ReplyOf<std::vector<Confirmation>>(status, body);
      late = ticket->reported;
    } else {
      auto outcomes = ReplyOf<std::vector<MessageOutcome>>(status, body);
      if (outcomes.ok() && outcomes->size() != ticket->messages) outcomes = UnreadableReply();
      more = outcomes.ok() && ticket->waits;
      ticket->stored = std::move(outcomes);
    }
  }
  if (late) ticket->on_confirmed(*std::move(ticket->confirmed));
  Report();
  return more;
}

// Replies come on one thread, so callbacks keep their order without the lock.
void Forwarder::Report() {
  while (true) {
    std::shared_ptr<Ticket> ticket;
    bool confirmed = false;
    {
      const Lock lock(mutex_);
      if (line_.empty() || !line_.front()->stored) return;
      ticket = std::move(line_.front());
      line_.pop_front();
      ticket->reported = true;
      confirmed = ticket->confirmed.has_value();
    }
    std::exchange(ticket->on_stored, nullptr)(std::move(*ticket->stored));
    if (confirmed) ticket->on_confirmed(*std::move(ticket->confirmed));
  }
}

}  // namespace subgate::nats::js
