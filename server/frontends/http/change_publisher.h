// Publishes the polled and pushed bodies of follows, except those that are unchanged.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/frontends/http/content_history.h"
#include "server/frontends/http/content_publisher.h"
#include "server/frontends/http/context.h"
#include "server/frontends/http/header_mapping.h"

namespace subgate::websub {

// Each follow's ContentHistory has a key of its own in the MetadataStore, and is read for each
// body, since a push may arrive at any gateway. Use this class only on the event loop.
class ChangePublisher {
 public:
  struct Content {
    InboundMessage message;
    bool is_polled = false;
    bool validators_changed = false;  // See ContentHistory::AddPolled().
  };

  using Callback = std::function<void(const absl::StatusOr<ContentVerdict>&)>;

  ChangePublisher(Context& context, ContentPublisher& publisher)
      : context_(context), publisher_(publisher), weak_factory_(context.loop) {}

  // Handles the bodies of one follow in order. `done` runs once the message and the history are
  // stored. It runs inside this call, with RESOURCE_EXHAUSTED, if too many bytes are queued.
  void PublishIfChanged(const FollowRecord& follow, Content content, Callback done);

  // Deletes the history of the follow `id` after the bodies that are queued for it.
  void DeleteHistory(const std::string& id);

 private:
  struct Job {
    std::string id;
    FollowRecord follow;
    Content content;
    Callback done;
    size_t charged_bytes;
  };

  // The stages of a job.
  void ReadHistory(const std::shared_ptr<Job>& job);
  void CompareAndPublish(const std::shared_ptr<Job>& job, const std::string& fingerprint,
                         const std::string& encoded_history);
  void WriteHistory(const std::shared_ptr<Job>& job, const ContentHistory& history,
                    ContentVerdict verdict);
  void FinishJob(const Job& job, const absl::StatusOr<ContentVerdict>& result);

  // Runs `task` once the earlier tasks of `id` have called StartNextTask().
  void EnqueueTask(const std::string& id, Task task);
  void StartNextTask(const std::string& id);

  Context& context_;
  ContentPublisher& publisher_;
  // The waiting tasks by follow id. An id is present while one of its tasks runs.
  std::map<std::string, std::deque<Task>> queues_;
  size_t queued_bytes_ = 0;  // Of the unfinished jobs of all follows.
  WeakCallbackFactory weak_factory_;
};

}  // namespace subgate::websub
