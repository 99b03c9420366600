// Restricts the Durables interface to what one principal may do.
#include "server/auth/authorized_broker.h"
#include "server/util/status_macros.h"

namespace subgate {
namespace {

class AuthorizedDurables final : public Durables {
 public:
  AuthorizedDurables(const Principal& principal, Durables& inner)
      : principal_(principal), inner_(inner) {}

  void Ack(std::span<const AckChange> changes, AckDone done,
           std::optional<std::string_view> owner) override {
    const absl::Status status = principal_.Authorize([&](const Permissions& permissions) {
      if (!permissions.identity().admin) owner = principal_.name();
      return absl::OkStatus();
    });
    if (status.ok()) {
      inner_.Ack(changes, std::move(done), owner);
    } else if (done) {
      done(status);
    }
  }

  absl::StatusOr<DurableInfo> Create(const DurableConfig& config) override {
    SUBGATE_RETURN_IF_ERROR(principal_.CheckAdmin());
    return inner_.Create(config);
  }

  absl::StatusOr<DurableInfo> Update(std::string_view name,
                                     const std::function<void(DurableConfig&)>& edit) override {
    SUBGATE_RETURN_IF_ERROR(principal_.CheckAdmin());
    return inner_.Update(name, edit);
  }

  absl::StatusOr<DurableInfo> Get(DurableRef durable) override {
    return RunAsOwner(durable, [&](DurableRef owned) { return inner_.Get(owned); });
  }

  absl::StatusOr<std::vector<DurableInfo>> List(std::string_view after, size_t limit) override {
    SUBGATE_RETURN_IF_ERROR(principal_.CheckNotRevoked());
    if (principal_.CheckAdmin().ok()) return inner_.List(after, limit);
    constexpr size_t kPageSize = 1000;
    std::vector<DurableInfo> owned;
    for (std::string last(after); owned.size() < limit;) {
      const absl::StatusOr<std::vector<DurableInfo>> page = inner_.List(last, kPageSize);
      if (!page.ok()) return page.status();
      for (const DurableInfo& durable : *page) {
        if (durable.config.owner == principal_.name() && owned.size() < limit) {
          owned.push_back(durable);
        }
      }
      if (page->size() < kPageSize) break;
      last = page->back().config.name;
    }
    return owned;
  }

  absl::StatusOr<DurableInfo> Seek(DurableRef durable, absl::Time target) override {
    return RunAsOwner(durable, [&](DurableRef owned) { return inner_.Seek(owned, target); });
  }

  absl::Status Delete(DurableRef durable) override {
    return RunAsOwner(durable, [&](DurableRef owned) { return inner_.Delete(owned); });
  }

  absl::StatusOr<std::vector<DeadLetter>> ListDeadLetters(DurableRef durable,
                                                          int64_t after_sequence,
                                                          size_t limit) override {
    auto letters = RunAsOwner(durable, [&](DurableRef owned) {
      return inner_.ListDeadLetters(owned, after_sequence, limit);
    });
    for (size_t i = 0; letters.ok() && i < letters->size(); ++i) {
      wire::MessageView message;
      message.Parse((*letters)[i].message);
      absl::Status status = principal_.Authorize([&](const Permissions& permissions) {
        return permissions.identity().admin ? absl::OkStatus()
                                            : permissions.CheckRead(message.subject());
      });
      if (!status.ok()) return status;
    }
    return letters;
  }

  absl::StatusOr<int64_t> RequeueDeadLetters(DurableRef durable,
                                             std::span<const int64_t> sequences) override {
    return RunAsOwner(
        durable, [&](DurableRef owned) { return inner_.RequeueDeadLetters(owned, sequences); });
  }

  absl::StatusOr<int64_t> PurgeDeadLetters(DurableRef durable,
                                           std::span<const int64_t> sequences) override {
    return RunAsOwner(durable,
                      [&](DurableRef owned) { return inner_.PurgeDeadLetters(owned, sequences); });
  }

  absl::StatusOr<std::optional<std::string>> Peek(std::string_view name,
                                                  int64_t after_sequence) override {
    SUBGATE_RETURN_IF_ERROR(principal_.CheckAdmin());
    return inner_.Peek(name, after_sequence);
  }

 private:
  // Runs `operation` on `durable`. For a non-admin, it makes the backend require the principal as
  // the owner. A separate lookup would race with the deletion and recreation of the durable.
  template <typename Operation>
  std::invoke_result_t<Operation, DurableRef> RunAsOwner(DurableRef durable, Operation operation) {
    absl::Status denied;
    SUBGATE_RETURN_IF_ERROR(principal_.Authorize([&](const Permissions& permissions) {
      denied = permissions.CheckOwner({.name = std::string(durable.name)});
      return absl::OkStatus();
    }));
    if (denied.ok()) return operation(durable);
    auto result = operation(DurableRef(durable.name, principal_.name()));
    if (absl::IsPermissionDenied(GetStatus(result))) return denied;
    return result;
  }

  static absl::Status GetStatus(const absl::Status& status) { return status; }
  template <typename Value>
  static const absl::Status& GetStatus(const absl::StatusOr<Value>& result) {
    return result.status();
  }

  const Principal& principal_;
  Durables& inner_;
};

}  // namespace

std::unique_ptr<Durables> NewAuthorizedDurables(const Principal& principal, Durables& durables) {
  return std::make_unique<AuthorizedDurables>(principal, durables);
}

}  // namespace subgate
