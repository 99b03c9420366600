#include "server/backends/nats/cluster_publisher.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/util/mutex.h"
#include "wire/error.h"

namespace subgate::nats {
namespace {

using IndexesBySubject = std::map<std::string_view, std::vector<uint32_t>>;

// Joins the results of one batch's peer queries. Each query's callback holds a reference, and the
// destructor calls `on_complete`.
class ReceiverQueryJoin {
 public:
  // Receives the sorted indexes of the messages that have no receiver, or the first error.
  using Callback = std::function<void(absl::StatusOr<std::vector<uint32_t>>)>;

  explicit ReceiverQueryJoin(Callback on_complete) : on_complete_(std::move(on_complete)) {}
  ReceiverQueryJoin(const ReceiverQueryJoin&) = delete;
  ReceiverQueryJoin& operator=(const ReceiverQueryJoin&) = delete;
  ~ReceiverQueryJoin() {
    if (!status_.ok()) {
      on_complete_(status_);
      return;
    }
    std::ranges::sort(indexes_without_receiver_);
    on_complete_(std::move(indexes_without_receiver_));
  }

  void AddResult(const std::vector<uint32_t>& indexes,
                 const absl::StatusOr<std::string>& gateway_name) {
    const Lock lock(mutex_);
    status_.Update(gateway_name.status());
    if (gateway_name.ok() && gateway_name->empty()) indexes_without_receiver_.append_range(indexes);
  }

 private:
  const Callback on_complete_;
  Mutex mutex_;
  std::vector<uint32_t> indexes_without_receiver_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

bool HasOnlyRepliesWithoutIds(const Batch& batch) {
  for (size_t i = 0; i < batch.size(); ++i) {
    if (!batch.entry(i).is_reply || batch.entry(i).has_id) return false;
  }
  return true;
}

IndexesBySubject FindMessagesWithoutLocalReceiver(const router::LiveRouter& router,
                                                  const Batch& batch) {
  IndexesBySubject indexes;
  for (size_t begin = 0, end = 0; begin < batch.size(); begin = end) {
    end = batch.FindRunEnd(begin);
    const std::string_view subject = batch.subject(begin);
    if (router.HasReceiver(subject)) continue;
    for (size_t i = begin; i < end; ++i) indexes[subject].push_back(static_cast<uint32_t>(i));
  }
  return indexes;
}

}  // namespace

// Joins the write to NATS with the wait for confirmations. Each holds a reference, and the
// destructor reports the result.
struct ClusterPublisher::Completion {
  explicit Completion(PublishDone done) : done(std::move(done)) {}
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;
  ~Completion() {
    send_status.Update(wait_status);
    done(send_status.ok() ? absl::StatusOr<PublishResult>(std::move(result)) : send_status);
  }

  PublishDone done;
  PublishResult result;
  absl::Status send_status;
  absl::Status wait_status;
};

Flow ClusterPublisher::Publish(Batch batch, const PublishOptions& options, PublishDone done) {
  const absl::StatusOr<Flow> queue_flow = queue_.CheckAdmission(batch, options.publisher);
  const absl::StatusOr<bool> needs_store =
      queue_flow.ok() ? NeedsStore(batch, options) : queue_flow.status();
  const absl::Status status =
      needs_store.ok() ? CheckMessageSizes(batch, *needs_store) : needs_store.status();
  if (!status.ok()) {
    done(status);
    return Flow::kContinue;
  }

  auto completion = std::make_shared<Completion>(std::move(done));
  const auto pending = std::make_shared<PendingBatch>(std::move(batch), options.publisher);
  pending->on_done = [completion](PendingBatch& sent, absl::Status send_status) {
    completion->send_status = std::move(send_status);
    completion->result.messages = std::move(sent.outcomes);
    completion->result.messages.resize(sent.batch.size());
  };
  queue_.Enqueue(pending);

  const IndexesBySubject subjects_to_query =
      options.require == Requirement::kReceiver
          ? FindMessagesWithoutLocalReceiver(router_, pending->batch)
          : IndexesBySubject();
  if (subjects_to_query.empty()) {
    if (!*needs_store) {
      queue_.Release(pending);
      return *queue_flow;
    }
    const Flow store_flow = StoreAndRelease(pending, options, {}, std::move(completion));
    return store_flow == Flow::kPause ? Flow::kPause : *queue_flow;
  }

  const auto join = std::make_shared<ReceiverQueryJoin>(
      [this, pending, options, needs_store = *needs_store,
       completion = std::move(completion)](absl::StatusOr<std::vector<uint32_t>> indexes) mutable {
        // The store also rejects the batch if a message has neither a receiver nor a durable.
        if (indexes.ok() && (needs_store || !indexes->empty())) {
          StoreAndRelease(pending, options, *std::move(indexes), std::move(completion));
        } else {
          queue_.Release(pending, indexes.status());
        }
      });
  for (const auto& [subject, indexes] : subjects_to_query) {
    peers_.FindReceiver(subject, "", std::bind_front(&ReceiverQueryJoin::AddResult, join, indexes));
  }
  return Flow::kPause;
}

Flow ClusterPublisher::SendRequests(Batch requests, PublisherState* publisher,
                                    std::function<void()> resume) {
  const absl::StatusOr<Flow> flow = queue_.CheckAdmission(requests, publisher);
  std::vector<size_t> oversized_indexes;
  for (size_t i = 0; flow.ok() && i < requests.size(); ++i) {
    const absl::Status status = queue_.CheckMessageSize(requests, i, /*stored=*/false);
    if (status.ok()) continue;
    router_.FailRequest(requests.GetView(i).reply_to(), status);
    oversized_indexes.push_back(i);
  }
  if (!oversized_indexes.empty()) {
    const auto fits = [&](size_t i) { return !std::ranges::binary_search(oversized_indexes, i); };
    requests = requests.Filter(fits, memory_);
  }
  const bool is_paused = flow.ok() && *flow == Flow::kPause;
  const auto pending = std::make_shared<PendingBatch>(std::move(requests), publisher);
  pending->on_done = [this, resume = is_paused ? resume : nullptr](const PendingBatch& sent,
                                                                   const absl::Status& status) {
    for (size_t i = 0; !status.ok() && i < sent.batch.size(); ++i) {
      router_.FailRequest(sent.batch.GetView(i).reply_to(), status);
    }
    if (resume) resume();
  };
  queue_.Enqueue(pending);
  queue_.Release(pending, flow.status());
  if (is_paused) return Flow::kPause;
  resume();
  return Flow::kContinue;
}

absl::StatusOr<bool> ClusterPublisher::NeedsStore(const Batch& batch,
                                                  const PublishOptions& options) {
  // Replies bypass the store, so that they are sent even while it is unavailable.
  const bool asks_for_storage = options.require == Requirement::kStorage || options.wait_for;
  if (!asks_for_storage && HasOnlyRepliesWithoutIds(batch)) return false;
  return store_.IsRequiredFor(batch, options);
}

absl::Status ClusterPublisher::CheckMessageSizes(const Batch& batch, bool stored) const {
  for (size_t i = 0; i < batch.size(); ++i) {
    const absl::Status status = queue_.CheckMessageSize(batch, i, stored);
    if (status.ok()) continue;
    return batch.size() == 1 ? status : wire::WithPrefix(absl::StrCat("message ", i, ": "), status);
  }
  return absl::OkStatus();
}

Flow ClusterPublisher::StoreAndRelease(const std::shared_ptr<PendingBatch>& pending,
                                       const PublishOptions& options,
                                       std::vector<uint32_t> indexes_without_receiver,
                                       std::shared_ptr<Completion> completion) {
  Store::Publication publication;
  publication.batch = pending->batch;
  publication.options = options;
  publication.indexes_without_receiver = std::move(indexes_without_receiver);
  // The wait's reference to `completion`. `on_confirmed` releases it, unless a failed `on_stored`
  // means that `on_confirmed` will never run.
  const auto wait_reference = std::make_shared<std::shared_ptr<Completion>>();
  if (options.wait_for) {
    *wait_reference = completion;
    publication.on_confirmed =
        [wait_reference](absl::StatusOr<std::vector<Confirmation>> confirmations) {
          const std::shared_ptr<Completion> waiting = std::exchange(*wait_reference, nullptr);
          waiting->wait_status = confirmations.status();
          if (confirmations.ok()) waiting->result.confirmations = *std::move(confirmations);
        };
  }
  completion.reset();
  publication.on_stored = [this, pending,
                           wait_reference](absl::StatusOr<std::vector<MessageOutcome>> outcomes) {
    if (outcomes.ok()) {
      pending->outcomes = std::move(*outcomes);
    } else {
      wait_reference->reset();
    }
    queue_.Release(pending, outcomes.status());
  };
  return store_.Publish(std::move(publication));
}

}  // namespace subgate::nats
