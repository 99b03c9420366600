#include "server/durable/ack_processor.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/durable/config.h"
#include "wire/error.h"

namespace subgate::durable {
namespace {

class AckProcessor {
 public:
  AckProcessor(EngineContext& engine, std::optional<std::string_view> owner)
      : engine_(engine), owner_(owner), now_(engine.state().clock().Now()) {}

  void ApplyChange(const AckChange& change) SUBGATE_ENGINE_LOCKED {
    const std::optional<AckId> id = AckId::Parse(change.ack_id);
    if (!id) {
      return RejectChange(change, wire::Reason::kInvalidAckId,
                          "ack_id is not a valid ack id; pass the ack_id of a durable delivery "
                          "unchanged");
    }
    if (change.delay && (*change.delay < absl::ZeroDuration() || *change.delay > kMaxDuration)) {
      return RejectChange(change, wire::Reason::kInvalidArgument,
                          "the delay must be from 0 to 10 years");
    }
    const bool same_durable = durable_ != nullptr && durable_->token() == id->token;
    if (!same_durable && !SelectDurable(id->token, change)) return;
    const AckResult result = durable_->ApplyAckChange(*id, change, now_);
    if (result == AckResult::kUnloaded) {
      unloaded_ack_ids_[durable_->shared_from_this()].push_back(*id);
    } else if (result == AckResult::kStale) {
      RejectChange(change, wire::Reason::kStaleAckId,
                   "ack_id is stale: the message was already acknowledged or requeued, so every "
                   "action except an ack is ignored");
    }
  }

  // Arranges for `done` to run once the changes are persisted.
  void Finish(AckDone done) && SUBGATE_ENGINE_LOCKED {
    for (Durable* durable : modified_durables_) durable->Update(now_);
    SaveCallback on_saved;
    if (done) {
      on_saved = [done = std::move(done),
                  failures = std::move(failures_)](const absl::Status& status) mutable {
        if (!status.ok()) return done(status);
        done(std::move(failures));
      };
    }
    if (!unloaded_ack_ids_.empty()) {
      engine_.storage().AcknowledgeUnloaded(std::move(unloaded_ack_ids_), std::move(on_saved));
    } else if (on_saved) {
      engine_.storage().RunAfterSave(std::move(on_saved));
    }
  }

 private:
  // Sets `durable_`, or rejects `change` and returns false.
  bool SelectDurable(uint32_t token, const AckChange& change) SUBGATE_ENGINE_LOCKED {
    Durable* durable = engine_.catalog().FindByToken(token);
    if (durable == nullptr) {
      RejectChange(change, wire::Reason::kStaleAckId,
                   "ack_id is stale: the durable subscription was deleted or had a seek after this "
                   "delivery, so no response is needed");
      return false;
    }
    if (owner_ && *owner_ != durable->config().owner) {
      RejectChange(change, wire::Reason::kPermissionDenied,
                   "the durable subscription has another owner; use the identity that subscribed");
      return false;
    }
    durable_ = durable;
    modified_durables_.insert(durable);
    return true;
  }

  // `message` must be a string literal.
  void RejectChange(const AckChange& change, wire::Reason reason, const char* message) {
    absl::Status& error = errors_by_message_[message];
    if (error.ok()) error = wire::Error(reason, message);
    failures_.push_back({std::string(change.ack_id), error});
  }

  EngineContext& engine_;
  const std::optional<std::string_view> owner_;
  const absl::Time now_;
  Durable* durable_ = nullptr;  // That of the most recent valid change.
  absl::flat_hash_set<Durable*> modified_durables_;
  AckIdsByDurable unloaded_ack_ids_;
  std::vector<AckFailure> failures_;
  // Copies of a status share its memory, which bounds the cost of many rejected changes.
  absl::flat_hash_map<const void*, absl::Status> errors_by_message_;
};

}  // namespace

void ApplyAckChanges(EngineContext& engine, std::span<const AckChange> changes, AckDone done,
                     std::optional<std::string_view> owner) {
  const EngineLock lock(engine.state());
  AckProcessor processor(engine, owner);
  for (const AckChange& change : changes) processor.ApplyChange(change);
  std::move(processor).Finish(std::move(done));
}

}  // namespace subgate::durable
