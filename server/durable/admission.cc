#include "server/durable/admission.h"

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "server/util/check.h"
#include "server/util/status_macros.h"
#include "wire/error.h"

namespace subgate::durable {
namespace {

// The limits of a batch's messages times the durables that store them, and times those that it
// waits for. They bound the memory of one commit and of one response.
constexpr size_t kMaxMessageReferences = size_t{1} << 25;
constexpr size_t kMaxConfirmations = 100'000;
// The limit for all publishes together. A confirmation takes about 200 bytes.
constexpr size_t kMaxPendingConfirmations = 500'000;

absl::Status MakeBatchTooWideError(const char* relation, size_t limit) {
  return wire::Error(wire::Reason::kLimitReached,
                     absl::StrCat("the batch's messages times the durable subscriptions that ",
                                  relation, " exceed ", limit, "; publish smaller batches"));
}

}  // namespace

absl::StatusOr<Admission> Admit(EngineContext& engine, const Batch& batch,
                                const PublishOptions& options) {
  BatchMatches matches = engine.subject_index().MatchBatch(batch);
  if (matches.matches.empty() && !options.wait_for) return Admission();
  std::vector<int32_t>& durable_counts = matches.durable_counts;
  if (std::accumulate(durable_counts.begin(), durable_counts.end(), size_t{0}) >
      kMaxMessageReferences) {
    return MakeBatchTooWideError("store them", kMaxMessageReferences);
  }

  // The plan is declared first, so that it is destroyed after the lock is released.
  auto plan = std::make_unique<AdmissionPlan>(engine, std::move(matches.matches),
                                              matches.unshared_durable_count);
  const EngineLock lock(engine.state());
  if (options.wait_for) {
    SUBGATE_RETURN_IF_ERROR(
        plan->PlanConfirmations(*options.wait_for, options.publisher, batch.size()));
  }
  if (plan->empty()) return Admission();
  SUBGATE_RETURN_IF_ERROR(plan->ReserveCapacity());
  return Admission(std::move(plan), std::move(durable_counts));
}

AdmissionPlan::~AdmissionPlan() {
  if (!reserved_) return;
  const EngineLock lock(engine_.state());
  AdmissionPlan* const plan = this;
  ReleaseCapacity(engine_, {&plan, 1});
}

absl::Status AdmissionPlan::ReserveCapacity() {
  SUBGATE_CHECK(!reserved_);
  if (matches_.empty()) return absl::OkStatus();
  SUBGATE_RETURN_IF_ERROR(engine_.storage().CheckWritable());
  SUBGATE_RETURN_IF_ERROR(engine_.backlog_limiter().Reserve(matches_));
  reserved_ = true;
  return absl::OkStatus();
}

void AdmissionPlan::ReleaseCapacity(EngineContext& engine, std::span<AdmissionPlan* const> plans) {
  BacklogLimiter::BytesBySet bytes_by_set;
  for (AdmissionPlan* plan : plans) {
    if (!plan->reserved_) continue;
    plan->reserved_ = false;
    for (const SubjectMatch& match : plan->matches_) {
      bytes_by_set[match.set.get()] += match.message_bytes;
    }
  }
  engine.backlog_limiter().Release(std::move(bytes_by_set));
}

absl::Status AdmissionPlan::PlanConfirmations(const WaitFor& wait_for,
                                              const PublisherState* publisher, size_t batch_size) {
  if (wait_for.timeout < absl::ZeroDuration()) {
    return wire::Error(wire::Reason::kInvalidArgument, "the timeout of wait_for is negative");
  }
  timeout_ = wait_for.timeout;
  publisher_ = publisher;
  SUBGATE_RETURN_IF_ERROR(wait_for.durables.empty()
                              ? AwaitMatchingDurables()
                              : AwaitNamedDurables(wait_for.durables, batch_size));
  const size_t pending_count = engine_.confirmations().confirmation_count();
  if (empty() || pending_count + awaited_.size() <= kMaxPendingConfirmations) {
    return absl::OkStatus();
  }
  return wire::Error(wire::Reason::kLimitReached,
                     absl::StrCat("publishes are waiting for ", pending_count,
                                  " acknowledgements, and the limit is ", kMaxPendingConfirmations,
                                  "; retry when some have completed"));
}

absl::Status AdmissionPlan::AwaitNamedDurables(const std::vector<std::string>& names,
                                               size_t batch_size) {
  std::map<std::string_view, DurablePtr> durables;
  for (const std::string& name : names) {
    absl::StatusOr<DurablePtr> durable = engine_.catalog().GetDurable(name);
    SUBGATE_RETURN_IF_ERROR(durable.status());
    durables[name] = *std::move(durable);
  }
  if (durables.size() * batch_size > kMaxConfirmations) {
    return MakeBatchTooWideError("it waits for", kMaxConfirmations);
  }
  for (uint32_t i = 0; i < batch_size; ++i) {
    for (const auto& [name, durable] : durables) awaited_.push_back({i, durable, false});
  }
  size_t column = 0;
  for (const auto& [name, durable] : durables) {
    for (const SubjectMatch& match : matches_) {
      if (!match.set->Contains(*durable)) continue;
      for (const IndexRange range : match.ranges) {
        for (uint32_t i = range.begin; i < range.end; ++i) {
          awaited_[i * durables.size() + column].matched = true;
        }
      }
    }
    ++column;
  }
  return absl::OkStatus();
}

absl::Status AdmissionPlan::AwaitMatchingDurables() {
  for (const SubjectMatch& match : matches_) {
    for (const DurablePtr& durable : match.set->durables()) {
      if (durable->config().callback) continue;
      if (awaited_.size() + match.message_count > kMaxConfirmations) {
        return MakeBatchTooWideError("it waits for", kMaxConfirmations);
      }
      for (const IndexRange range : match.ranges) {
        for (uint32_t i = range.begin; i < range.end; ++i) awaited_.push_back({i, durable, true});
      }
    }
  }
  std::ranges::sort(awaited_, {}, [](const AwaitedOutcome& awaited) {
    return std::tie(awaited.message_index, awaited.durable->name());
  });
  return absl::OkStatus();
}

void AdmissionPlan::StartWaiting(std::span<const uint64_t> sequences, absl::Time start_time,
                                 MessageStore::OnConfirmed on_confirmed) {
  ConfirmationRequest request{.start_time = start_time,
                              .timeout = timeout_,
                              .publisher = publisher_,
                              .on_confirmed = std::move(on_confirmed)};
  request.confirmations.reserve(awaited_.size());
  request.messages.reserve(awaited_.size());
  for (const auto& [message_index, durable, matched] : awaited_) {
    // The tracker overwrites kDropped, unless the durable was deleted after the admission.
    request.confirmations.push_back(
        {message_index, durable->name(),
         matched ? Confirmation::Outcome::kDropped : Confirmation::Outcome::kNotMatched});
    const bool stored = matched && !durable->deleted();
    request.messages.push_back(stored ? AwaitedMessage(durable->id(), sequences[message_index])
                                      : AwaitedMessage());
  }
  engine_.confirmations().AddRequest(std::move(request));
}

}  // namespace subgate::durable
