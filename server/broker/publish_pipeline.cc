#include "server/broker/publish_pipeline.h"

#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/util/status_macros.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate {
namespace {

// The result of a publish that completes asynchronously. The store's callbacks and the backpressure
// token share it, and its destructor runs `done`.
class PendingResult {
 public:
  explicit PendingResult(PublishDone done) : done_(std::move(done)) {}
  PendingResult(const PendingResult&) = delete;
  PendingResult& operator=(const PendingResult&) = delete;
  ~PendingResult() {
    if (!status_.ok()) {
      done_(status_);
      return;
    }
    if (!original_indexes_.empty()) {
      for (Confirmation& confirmation : result_.confirmations) {
        confirmation.message_index = original_indexes_[confirmation.message_index];
      }
    }
    done_(std::move(result_));
  }

  // The setters write disjoint members, so they may run concurrently.
  void SetOutcomes(std::vector<MessageOutcome> outcomes, std::vector<uint32_t> original_indexes) {
    result_.messages = std::move(outcomes);
    original_indexes_ = std::move(original_indexes);
  }
  void set_status(absl::Status status) { status_ = std::move(status); }
  void set_confirmations(std::vector<Confirmation> confirmations) {
    result_.confirmations = std::move(confirmations);
  }

 private:
  const PublishDone done_;
  PublishResult result_;
  std::vector<uint32_t> original_indexes_;
  absl::Status status_;
};

class PublishOperation {
 public:
  PublishOperation(const PublishStages& stages, Batch batch, const PublishOptions& options,
                   PublishDone done)
      : stages_(stages),
        options_(options),
        done_(std::move(done)),
        batch_(std::move(batch)),
        outcomes_(batch_.size()),
        deduplication_(stages.deduplicator, batch_, outcomes_) {}

  Flow Run() && {
    const absl::StatusOr<bool> must_pause = AdmitAndDeliver();
    deduplication_.Unlock();
    if (!must_pause.ok()) {
      admission_ = {};
      done_(must_pause.status());
      return Flow::kContinue;
    }
    MergeOutcomes();
    if (pending_ == nullptr && !*must_pause) {
      done_(PublishResult{.messages = std::move(outcomes_)});
      return Flow::kContinue;
    }
    if (pending_ == nullptr) pending_ = std::make_shared<PendingResult>(std::move(done_));
    pending_->SetOutcomes(std::move(outcomes_), std::move(original_indexes_));
    if (!*must_pause) return store_flow_;
    stages_.live.PausePublisher(
        BackpressureToken([pending = pending_]() mutable { pending.reset(); }));
    return Flow::kPause;
  }

 private:
  bool has_duplicates() const { return deduplication_.duplicate_count() > 0; }
  // The outcomes of the messages in `batch_`.
  std::span<MessageOutcome> batch_outcomes() {
    return has_duplicates() ? filtered_outcomes_ : outcomes_;
  }

  void MergeOutcomes() {
    for (size_t i = 0; i < original_indexes_.size(); ++i) {
      outcomes_[original_indexes_[i]] = filtered_outcomes_[i];
    }
  }

  // Returns true if a live subscriber pauses the publisher.
  absl::StatusOr<bool> AdmitAndDeliver() {
    if (has_duplicates()) SUBGATE_RETURN_IF_ERROR(RemoveDuplicates());
    absl::StatusOr<Admission> admission = stages_.store.Admit(batch_, options_);
    if (!admission.ok()) return admission.status();
    admission_ = *std::move(admission);
    const std::span<MessageOutcome> outcomes = batch_outcomes();
    if (!admission_.empty()) {
      for (size_t i = 0; i < outcomes.size(); ++i) {
        const int32_t durable_count = admission_.durable_count(i);
        outcomes[i] = {.receivers = durable_count, .stored = durable_count > 0};
      }
    }
    return stages_.live.Deliver(batch_, original_indexes_, outcomes, [this] { return Accept(); });
  }

  absl::Status RemoveDuplicates() {
    for (uint32_t i = 0; i < batch_.size(); ++i) {
      if (!outcomes_[i].duplicate) {
        original_indexes_.push_back(i);
      } else if (options_.require == Requirement::kStorage && !outcomes_[i].stored) {
        return wire::Error(wire::Reason::kNotStored,
                           absl::StrCat("message ", i,
                                        ": it repeats the id of a message that no durable "
                                        "subscription kept; publish it with a new id"));
      }
    }
    batch_ = batch_.Filter([this](size_t i) { return !outcomes_[i].duplicate; }, stages_.memory);
    filtered_outcomes_.resize(batch_.size());
    return absl::OkStatus();
  }

  absl::Status CheckRequirement() {
    const bool requires_storage = options_.require == Requirement::kStorage;
    const std::span<const MessageOutcome> outcomes = batch_outcomes();
    for (size_t i = 0; i < outcomes.size(); ++i) {
      if (requires_storage ? outcomes[i].stored : outcomes[i].receivers > 0) continue;
      const size_t index = has_duplicates() ? original_indexes_[i] : i;
      const std::string subject = wire::Quote(batch_.subject(i));
      if (requires_storage) {
        return wire::Error(wire::Reason::kNotStored,
                           absl::StrCat("message ", index, ": no durable subscription keeps ",
                                        subject, ", and the publish requires storage; create one"));
      }
      return wire::Error(wire::Reason::kNoReceiver,
                         absl::StrCat("message ", index, ": nobody receives ", subject,
                                      ", and the publish requires a receiver; subscribe first"));
    }
    return absl::OkStatus();
  }

  // Runs when all receivers are known, and before any of them has the batch.
  absl::Status Accept() {
    if (options_.require != Requirement::kNone) SUBGATE_RETURN_IF_ERROR(CheckRequirement());
    MergeOutcomes();
    std::string fingerprints = deduplication_.RecordIds(outcomes_);
    if (!admission_.empty() || deduplication_.needs_barrier()) StoreBatch(std::move(fingerprints));
    deduplication_.Unlock();
    return absl::OkStatus();
  }

  void StoreBatch(std::string fingerprints) {
    pending_ = std::make_shared<PendingResult>(std::move(done_));
    std::function<void()> on_persisted;
    if (stages_.on_persisted && options_.wait_for) {
      on_persisted = std::bind_front(stages_.on_persisted, outcomes_);
    }
    // Each callback releases its reference when it runs, because the store may destroy it later.
    MessageStore::OnStored on_stored =
        [pending = pending_, handle_result = deduplication_.BeginStore(fingerprints),
         on_persisted = std::move(on_persisted)](absl::Status store_status) mutable {
          absl::Status status = handle_result(std::move(store_status));
          if (status.ok() && on_persisted) on_persisted();
          pending->set_status(std::move(status));
          pending.reset();
        };
    MessageStore::OnConfirmed on_confirmed;
    if (options_.wait_for) {
      on_confirmed = [pending = pending_](std::vector<Confirmation> confirmations) mutable {
        pending->set_confirmations(std::move(confirmations));
        pending.reset();
      };
    }
    Batch stored_batch = admission_.empty() ? Batch() : batch_;
    store_flow_ =
        stages_.store.Store(std::move(admission_), std::move(stored_batch), std::move(fingerprints),
                            std::move(on_stored), std::move(on_confirmed));
  }

  const PublishStages& stages_;
  const PublishOptions& options_;
  PublishDone done_;
  Batch batch_;                           // RemoveDuplicates() filters it.
  std::vector<MessageOutcome> outcomes_;  // Of the batch as it was published.
  Deduplicator::Transaction deduplication_;
  // If there are duplicates: the original index and the outcome of each message in `batch_`.
  std::vector<uint32_t> original_indexes_;
  std::vector<MessageOutcome> filtered_outcomes_;
  Admission admission_;
  std::shared_ptr<PendingResult> pending_;
  Flow store_flow_ = Flow::kContinue;
};

}  // namespace

Flow RunPublish(const PublishStages& stages, Batch batch, const PublishOptions& options,
                PublishDone done) {
  return PublishOperation(stages, std::move(batch), options, std::move(done)).Run();
}

}  // namespace subgate
