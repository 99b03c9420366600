#include "server/frontends/http/change_publisher.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/frontends/http/crypto.h"
#include "server/util/log.h"
#include "wire/error.h"

namespace subgate::websub {
namespace {

constexpr size_t kMaxQueuedBytes = 32 << 20;
constexpr size_t kJobOverheadBytes = 4 << 10;

std::string GetHistoryKey(const std::string& id) { return "websub/content-history/" + id; }

}  // namespace

void ChangePublisher::PublishIfChanged(const FollowRecord& follow, Content content, Callback done) {
  if (queued_bytes_ >= kMaxQueuedBytes) {
    return done(wire::Error(wire::Reason::kLimitReached,
                            absl::StrCat("more than ", kMaxQueuedBytes,
                                         " bytes of followed content are waiting to be stored")));
  }
  const size_t charged_bytes = content.message.data.size() + kJobOverheadBytes;
  queued_bytes_ += charged_bytes;
  const auto job = std::make_shared<Job>(
      Job{follow.ComputeId(), follow, std::move(content), std::move(done), charged_bytes});
  EnqueueTask(job->id, [this, job] { ReadHistory(job); });
}

void ChangePublisher::DeleteHistory(const std::string& id) {
  EnqueueTask(id, [this, id] {
    const auto on_deleted = weak_factory_.BindToLoop([this, id](const absl::Status& status) {
      if (!status.ok()) {
        Log(LogLevel::kWarning, "cannot delete ", GetHistoryKey(id), ": ", status.message());
      }
      StartNextTask(id);
    });
    context_.worker_pool.Post(id, [&store = context_.broker.metadata_store(), id, on_deleted] {
      on_deleted(store.Delete(GetHistoryKey(id)));
    });
  });
}

void ChangePublisher::ReadHistory(const std::shared_ptr<Job>& job) {
  const auto on_read =
      weak_factory_.BindToLoop([this, job](const std::string& fingerprint,
                                           const absl::StatusOr<std::optional<std::string>>& read) {
        if (!read.ok()) return FinishJob(*job, read.status());
        CompareAndPublish(job, fingerprint, read->value_or(""));
      });
  context_.worker_pool.Post(job->id, [&store = context_.broker.metadata_store(), job, on_read] {
    on_read(ComputeFingerprint({job->content.message.data}), store.Get(GetHistoryKey(job->id)));
  });
}

void ChangePublisher::CompareAndPublish(const std::shared_ptr<Job>& job,
                                        const std::string& fingerprint,
                                        const std::string& encoded_history) {
  const ContentHistory previous = ContentHistory::Decode(encoded_history, job->follow);
  ContentHistory history = previous;
  InboundMessage& message = job->content.message;
  const ContentVerdict verdict =
      job->content.is_polled
          ? history.AddPolled(fingerprint, message.id, job->content.validators_changed)
          : history.AddPushed(fingerprint, message.id);
  if (history == previous) return FinishJob(*job, verdict);
  if (verdict != ContentVerdict::kChanged) return WriteHistory(job, history, verdict);

  if (message.id.empty()) message.id = history.change_id();
  const auto on_published = [this, job, history](const absl::StatusOr<MessageOutcome>& outcome) {
    if (!outcome.ok()) return FinishJob(*job, outcome.status());
    WriteHistory(job, history, ContentVerdict::kChanged);
  };
  publisher_.Publish(nullptr, message, weak_factory_.MakeWeak(on_published));
}

void ChangePublisher::WriteHistory(const std::shared_ptr<Job>& job, const ContentHistory& history,
                                   ContentVerdict verdict) {
  const auto on_written =
      weak_factory_.BindToLoop([this, job, verdict](const absl::Status& status) {
        if (!status.ok()) return FinishJob(*job, status);
        FinishJob(*job, verdict);
      });
  context_.worker_pool.Post(
      job->id, [&store = context_.broker.metadata_store(), key = GetHistoryKey(job->id),
                value = history.Encode(), on_written] { on_written(store.Put(key, value)); });
}

void ChangePublisher::FinishJob(const Job& job, const absl::StatusOr<ContentVerdict>& result) {
  queued_bytes_ -= job.charged_bytes;
  job.done(result);
  StartNextTask(job.id);
}

void ChangePublisher::EnqueueTask(const std::string& id, Task task) {
  const auto [queue, was_idle] = queues_.try_emplace(id);
  queue->second.push_back(std::move(task));
  if (was_idle) StartNextTask(id);
}

void ChangePublisher::StartNextTask(const std::string& id) {
  std::deque<Task>& queue = queues_.at(id);
  if (queue.empty()) {
    queues_.erase(id);
    return;
  }
  const Task task = std::move(queue.front());
  queue.pop_front();
  task();
}

}  // namespace subgate::websub
