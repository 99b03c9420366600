#include "server/auth/permissions.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate {

using wire::Quote;

Permissions::Permissions(Identity identity)
    : identity_(std::move(identity)),
      publish_allow_(identity_.publish.allow),
      publish_deny_(identity_.publish.deny),
      subscribe_allow_(identity_.subscribe.allow),
      subscribe_deny_(identity_.subscribe.deny) {}

absl::Status Permissions::MakeDeniedError(const std::string& action) const {
  if (identity_.name.empty()) {
    return wire::Error(wire::Reason::kUnauthenticated,
                       absl::StrCat("a caller without a credential may not ", action));
  }
  return wire::Error(wire::Reason::kPermissionDenied,
                     absl::StrCat("the identity ", Quote(identity_.name), " may not ", action));
}

absl::Status Permissions::MakeLimitError(const char* key, int64_t limit) const {
  return wire::Error(wire::Reason::kLimitReached,
                     absl::StrCat("the identity ", Quote(identity_.name), " has reached its ", key,
                                  " of ", limit, "; reduce its usage or raise the limit"));
}

absl::Status Permissions::CheckPublish(std::string_view subject) const {
  if (wire::IsInbox(subject) ||
      (publish_allow_.Matches(subject) && !publish_deny_.Matches(subject))) {
    return absl::OkStatus();
  }
  return MakeDeniedError("publish to " + Quote(subject));
}

absl::Status Permissions::CheckPublish(const Batch& batch) const {
  for (size_t i = 0; i < batch.size(); ++i) {
    const Batch::Entry& entry = batch.entry(i);
    if ((entry.same_subject || entry.is_reply) && !entry.has_reply_to) continue;
    absl::Status status = CheckPublish(batch.subject(i));
    if (status.ok() && entry.has_reply_to) {
      status = CheckPublish(batch.GetView(i).reply_to());
      if (!status.ok()) status = wire::WithPrefix("reply_to: ", status);
    }
    if (status.ok()) continue;
    return batch.size() == 1 ? status : wire::WithPrefix(absl::StrCat("message ", i, ": "), status);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> Permissions::CheckSubscribe(
    std::span<const std::string> patterns) const {
  for (const std::string& pattern : patterns) {
    if (!subscribe_allow_.CoversPattern(pattern) || subscribe_deny_.CoversPattern(pattern)) {
      return MakeDeniedError("subscribe to " + Quote(pattern));
    }
  }
  std::vector<std::string> excluded;
  for (const std::string& denied : subscribe_deny_.patterns()) {
    const auto overlaps = [&](const std::string& pattern) { return Overlaps(denied, pattern); };
    if (std::ranges::any_of(patterns, overlaps)) excluded.push_back(denied);
  }
  return excluded;
}

absl::Status Permissions::CheckReadAll(std::span<const std::string> patterns) const {
  const absl::StatusOr<std::vector<std::string>> excluded = CheckSubscribe(patterns);
  if (!excluded.ok() || excluded->empty()) return excluded.status();
  return MakeDeniedError(
      absl::StrCat("read ", Quote(excluded->front()),
                   ", which a durable or a callback cannot exclude; use narrower patterns"));
}

absl::Status Permissions::CheckRead(std::string_view subject) const {
  if (subscribe_allow_.Matches(subject) && !subscribe_deny_.Matches(subject)) {
    return absl::OkStatus();
  }
  return MakeDeniedError("read " + Quote(subject));
}

absl::Status Permissions::CheckAdmin() const {
  return identity_.admin
             ? absl::OkStatus()
             : MakeDeniedError("perform this operation, which requires the admin permission");
}

absl::Status Permissions::CheckOwner(const DurableConfig& durable) const {
  if (identity_.admin || (!durable.owner.empty() && durable.owner == identity_.name)) {
    return absl::OkStatus();
  }
  return MakeDeniedError(
      absl::StrCat("use the durable ", Quote(durable.name),
                   ", which it does not own; choose another name, or have an admin "
                   "change its owner"));
}

}  // namespace subgate
