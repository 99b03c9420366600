#include "server/durable/backlog_limiter.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate::durable {
namespace {

// One owner's backlogs may be this many times the free capacity of all backlogs, so one owner can
// never use all of it.
constexpr int64_t kOwnerUsageFactor = 8;
// A smaller set gets no credit.
constexpr size_t kMinSetSizeForCredit = 32;
// New credit is this multiple of the bytes that the set has used since the last Release().
constexpr int64_t kCreditFactor = 32;

std::string QuoteForShell(const std::string& word) {
  const bool is_safe = std::ranges::all_of(
      word, [](char c) { return absl::ascii_isalnum(c) || std::string_view("_-./:").contains(c); });
  return is_safe ? word : absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

std::string SuggestRemedy(const Durable& durable) SUBGATE_ENGINE_LOCKED {
  if (durable.used_bytes() == 0) return "publish less at once, or raise that limit";
  const std::string name = QuoteForShell(durable.name());
  if (durable.counts().dead_letter_bytes > durable.counts().backlog_bytes) {
    return absl::StrCat("clear its dead letters with `subgate durable dead purge ", name,
                        " --all`");
  }
  return absl::StrCat("consume it, or clear it with `subgate durable seek ", name, " --end`");
}

// Returns and logs BACKLOG_FULL. `durable` is the one whose backlog should be reduced.
absl::Status RejectPublish(const std::string& cause, Durable& durable) SUBGATE_ENGINE_LOCKED {
  absl::Status error =
      wire::Error(wire::Reason::kBacklogFull, absl::StrCat(cause, "; ", SuggestRemedy(durable)));
  durable.LogRejection(error);
  return error;
}

bool CountsAgainstLimits(const Durable& durable) SUBGATE_ENGINE_LOCKED {
  return !durable.config().callback && !durable.deleted();
}

struct OwnerUsage {
  int64_t bytes = 0;
  Durable* largest = nullptr;

  void AddDurable(Durable& durable) SUBGATE_ENGINE_LOCKED {
    bytes += durable.used_bytes();
    if (largest == nullptr || durable.used_bytes() > largest->used_bytes()) largest = &durable;
  }
};

// Checks the limit of all backlogs and each owner's share of it. `free_bytes` is the capacity that
// would remain after the publish.
absl::Status CheckSharedLimit(const Catalog& catalog, std::span<const SubjectMatch> matches,
                              int64_t limit, int64_t free_bytes) SUBGATE_ENGINE_LOCKED {
  OwnerUsage total_usage;
  absl::flat_hash_map<std::string_view, OwnerUsage> usage_by_owner;
  for (const auto& [name, durable] : catalog.durables()) {
    if (!CountsAgainstLimits(*durable)) continue;
    total_usage.AddDurable(*durable);
    usage_by_owner[durable->config().owner].AddDurable(*durable);
  }
  for (const SubjectMatch& match : matches) {
    for (const DurablePtr& durable : match.set->durables()) {
      if (!CountsAgainstLimits(*durable)) continue;
      const std::string& owner = durable->config().owner;
      const OwnerUsage& usage = owner.empty() ? total_usage : usage_by_owner.at(owner);
      const bool within_share = owner.empty() || usage.bytes / kOwnerUsageFactor <= free_bytes;
      if (free_bytes >= 0 && within_share) continue;
      return RejectPublish(
          absl::StrCat(
              owner.empty() ? "the backlogs together are at their limit of "
                            : "one identity's backlogs are at their share of the limit of ",
              limit, " bytes, and the largest is that of ", wire::Quote(usage.largest->name())),
          *usage.largest);
    }
  }
  return absl::OkStatus();
}

// Returns false if a member that rejects publishes is then above its limit.
bool ReserveInEachDurable(const DurableSet& set, int64_t bytes) SUBGATE_ENGINE_LOCKED {
  bool within_limits = true;
  for (const DurablePtr& durable : set.durables()) {
    durable->ReserveBytes(bytes);
    if (durable->used_bytes() > durable->config().max_backlog_bytes && !durable->drops_oldest()) {
      within_limits = false;
    }
  }
  return within_limits;
}

}  // namespace

absl::Status BacklogLimiter::Reserve(std::span<const SubjectMatch> matches) {
  bool within_limits = true;
  for (const SubjectMatch& match : matches) {
    if (!ReserveWithCredit(match)) within_limits = false;
  }
  const int64_t total_bytes = state_.backlog_bytes();
  if (within_limits && total_bytes / kOwnerUsageFactor <= max_total_bytes_ - total_bytes) {
    return absl::OkStatus();
  }

  // A limit is close. Undo the reservation and all credit, and check exactly.
  BytesBySet bytes_by_set;
  for (const SubjectMatch& match : matches) bytes_by_set[match.set.get()] += match.message_bytes;
  Release(std::move(bytes_by_set));
  SUBGATE_RETURN_IF_ERROR(CheckLimits(matches));
  for (const SubjectMatch& match : matches) ReserveInEachDurable(*match.set, match.message_bytes);
  return absl::OkStatus();
}

// Always reserves the bytes. Returns false if that puts a durable above its limit.
bool BacklogLimiter::ReserveWithCredit(const SubjectMatch& match) {
  if (match.set->size() < kMinSetSizeForCredit) {
    return ReserveInEachDurable(*match.set, match.message_bytes);
  }
  Credit& credit = credits_[match.set.get()];
  bool within_limits = true;
  if (credit.available_bytes < match.message_bytes) {
    const int64_t added_bytes = match.message_bytes + kCreditFactor * credit.used_bytes;
    within_limits = ReserveInEachDurable(*match.set, added_bytes);
    credit.set = match.set;
    credit.available_bytes += added_bytes;
  }
  credit.available_bytes -= match.message_bytes;
  credit.used_bytes += match.message_bytes;
  return within_limits;
}

void BacklogLimiter::Release(BytesBySet bytes_by_set) {
  for (const auto& [set, credit] : credits_) {
    if (credit.available_bytes > 0) bytes_by_set[set] += credit.available_bytes;
  }
  for (const auto& [set, bytes] : bytes_by_set) {
    for (const DurablePtr& durable : set->durables()) durable->ReserveBytes(-bytes);
  }
  credits_.clear();
}

absl::Status BacklogLimiter::CheckLimits(std::span<const SubjectMatch> matches) {
  absl::flat_hash_map<Durable*, int64_t> bytes_by_durable;
  for (const SubjectMatch& match : matches) {
    for (const DurablePtr& durable : match.set->durables()) {
      if (CountsAgainstLimits(*durable)) bytes_by_durable[durable.get()] += match.message_bytes;
    }
  }
  int64_t growth_bytes = 0;
  Durable* full_durable = nullptr;  // The oldest one, so that repeated errors name the same.
  for (const auto& [durable, bytes] : bytes_by_durable) {
    const int64_t capacity = durable->config().max_backlog_bytes - durable->used_bytes();
    growth_bytes += std::clamp<int64_t>(capacity, 0, bytes);
    if (bytes <= capacity || durable->drops_oldest()) continue;
    if (full_durable == nullptr || durable->id() < full_durable->id()) full_durable = durable;
  }
  if (full_durable != nullptr) {
    return RejectPublish(
        absl::StrCat("the durable subscription ", wire::Quote(full_durable->name()),
                     " is full: it holds ", full_durable->used_bytes(), " of its ",
                     full_durable->config().max_backlog_bytes, " bytes, and the publish has ",
                     bytes_by_durable[full_durable]),
        *full_durable);
  }
  const int64_t total_bytes = state_.backlog_bytes();
  const int64_t free_bytes = max_total_bytes_ - total_bytes - growth_bytes;
  if (growth_bytes == 0 || total_bytes / kOwnerUsageFactor <= free_bytes) return absl::OkStatus();
  return CheckSharedLimit(catalog_, matches, max_total_bytes_, free_bytes);
}

}  // namespace subgate::durable
