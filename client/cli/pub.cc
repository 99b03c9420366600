// subgate pub
#include <atomic>
#include <memory>

#include "absl/strings/str_cat.h"
#include "client/cli/input.h"
#include "client/cli/json.h"
#include "client/cli/message_source.h"
#include "client/cli/progress.h"
#include "client/cli/text.h"
#include "client/cpp/src/monotonic_time.h"
#include "wire/text.h"

namespace subgate::cli {
namespace {

using client::Confirmation;

struct PubArguments {
  MessageArguments message;
  bool lines = false;
  std::string require;
  bool retry = false;
  bool confirm = false;
  client::WaitFor wait_for;
};

const char* GetOutcomeName(Confirmation::Outcome outcome) {
  switch (outcome) {
    case Confirmation::Outcome::kAcknowledged:
      return "acknowledged";
    case Confirmation::Outcome::kDeadLettered:
      return "dead-lettered";
    case Confirmation::Outcome::kTimedOut:
      return "timed-out";
    case Confirmation::Outcome::kDropped:
      return "dropped";
    case Confirmation::Outcome::kNotMatched:
      return "not-matched";
    case Confirmation::Outcome::kDuplicate:
      return "duplicate";
  }
  return "unknown";
}

std::string FormatResultJson(std::string_view subject, const client::PublishResult& result) {
  JsonObject json;
  json.AddString("subject", subject);
  if (result.receiver_count) json.AddInteger("receiver_count", *result.receiver_count);
  json.AddBool("stored", result.stored).AddBool("duplicate", result.duplicate);
  if (!result.confirmations.empty()) {
    std::vector<JsonObject> entries;
    for (const Confirmation& confirmation : result.confirmations) {
      JsonObject& entry = entries.emplace_back();
      entry.AddString("durable", confirmation.durable)
          .AddString("outcome", GetOutcomeName(confirmation.outcome));
      if (!confirmation.reason.empty()) entry.AddString("reason", confirmation.reason);
      entry.AddSeconds("elapsed_seconds", confirmation.elapsed);
    }
    json.AddObjects("confirmations", std::move(entries));
  }
  return json.FormatLine();
}

client::PublishOptions BuildPublishOptions(const PubArguments& arguments) {
  client::PublishOptions options;
  if (arguments.require == "receiver") options.require = client::Require::kReceiver;
  if (arguments.require == "storage") options.require = client::Require::kStorage;
  if (arguments.confirm || !arguments.wait_for.durables.empty()) {
    // A message that no durable subscription stores must not be reported as confirmed.
    options.require = client::Require::kStorage;
    options.wait_for = arguments.wait_for;
  }
  return options;
}

// Publishes one message at a time and prints each result.
class ConfirmingPublisher {
 public:
  ConfirmingPublisher(Session& session, client::PublishOptions options)
      : session_(session), options_(std::move(options)) {}

  absl::Status Publish(client::Client& client, const client::OutgoingMessage& message) {
    absl::StatusOr<client::PublishResult> result = client.PublishConfirmed(message, options_);
    if (!result.ok()) return result.status();
    if (result->duplicate && message.id.empty()) {
      // The id came from --retry, so this is a resend whose first copy was published. Only the lost
      // response to that copy had the receiver count.
      result->duplicate = false;
      result->receiver_count.reset();
    }
    if (session_.json()) {
      session_.output().Print(FormatResultJson(message.subject, *result));
    } else {
      PrintResult(message, *result);
    }
    for (const Confirmation& confirmation : result->confirmations) {
      if (confirmation.outcome == Confirmation::Outcome::kAcknowledged) continue;
      ++(result->duplicate ? duplicate_count_ : unconfirmed_count_);
    }
    return absl::OkStatus();
  }

  absl::Status Finish(client::Client&) const {
    if (unconfirmed_count_ > 0) {
      return absl::AbortedError(FormatCount(unconfirmed_count_, "acknowledgement") +
                                " did not arrive");
    }
    if (duplicate_count_ == 0) return absl::OkStatus();
    return absl::AbortedError(FormatCount(duplicate_count_, "duplicate") +
                              " could not be confirmed: the outcome of the first copy is unknown");
  }

 private:
  void PrintResult(const client::OutgoingMessage& message, const client::PublishResult& result) {
    if (result.duplicate) {
      PrintStatus(absl::StrCat("Duplicate: id ", wire::Quote(message.id), " was published to ",
                               wire::Quote(message.subject),
                               " before, so it was not delivered again"));
    } else {
      PrintStatus(absl::StrCat(
          "Published ", FormatCount(std::ssize(message.data), "byte"), " to ",
          wire::Quote(message.subject),
          result.receiver_count ? ", " + FormatCount(*result.receiver_count, "receiver") : "",
          result.stored ? ", stored" : ""));
    }
    for (const Confirmation& confirmation : result.confirmations) {
      if (confirmation.outcome == Confirmation::Outcome::kDuplicate) continue;
      session_.output().Print(absl::StrCat(
          EscapeLine(confirmation.durable), ": ", GetOutcomeName(confirmation.outcome), " after ",
          FormatElapsed(confirmation.elapsed), confirmation.reason.empty() ? "" : ": ",
          EscapeLine(confirmation.reason), "\n"));
    }
  }

  Session& session_;
  const client::PublishOptions options_;
  int64_t unconfirmed_count_ = 0;
  int64_t duplicate_count_ = 0;
};

// Keeps many messages in flight, stops at the first failure, and prints a summary.
class PipeliningPublisher {
 public:
  PipeliningPublisher(client::Require require, bool has_user_ids)
      : require_(require), has_user_ids_(has_user_ids) {}

  absl::Status Publish(client::Client& client, const client::OutgoingMessage& message) {
    if (failed_.load(std::memory_order_acquire)) return failure_;
    return client.PublishAsync(
        message,
        [this](const absl::Status& status, bool duplicate) { RecordResult(status, duplicate); },
        require_);
  }

  absl::Status Finish(client::Client& client) {
    absl::Status status = client.Flush();
    status.Update(failure_);
    PrintStatus(absl::StrCat(
        "Published ", FormatCount(published_count_, "message"), " in ",
        FormatElapsed(client::MonotonicTime::Now() - start_),
        duplicate_count_ > 0 ? ", and skipped " + FormatCount(duplicate_count_, "duplicate") : "",
        failure_count_ > 0 ? absl::StrCat("; ", failure_count_, " failed") : ""));
    return status;
  }

 private:
  // Needs no lock, because the client runs callbacks serially.
  void RecordResult(const absl::Status& status, bool duplicate) {
    if (status.ok()) {
      // A duplicate of a generated id is a resend whose first copy was published.
      ++(duplicate && has_user_ids_ ? duplicate_count_ : published_count_);
      return;
    }
    ++failure_count_;
    if (failure_count_ == 1) {
      failure_ = status;
      failed_.store(true, std::memory_order_release);
    }
  }

  const client::Require require_;
  const bool has_user_ids_;
  const client::MonotonicTime start_ = client::MonotonicTime::Now();
  int64_t published_count_ = 0;
  int64_t duplicate_count_ = 0;
  int64_t failure_count_ = 0;
  absl::Status failure_;
  std::atomic<bool> failed_ = false;
};

template <typename MessagePublisher>
absl::Status PublishAll(Session& session, client::Client& client, const PubArguments& arguments,
                        MessageSource& source, MessagePublisher&& publisher, bool show_progress) {
  const auto wait_for_next = [&, sleep = arguments.message.sleep] {
    return source.count() > 0 && sleep > absl::ZeroDuration() ? session.Sleep(sleep)
                                                              : !session.stopped();
  };
  absl::Status status;
  if (arguments.lines) {
    status = ForEachInputLine([&](std::string_view line) {
      wait_for_next();
      client::OutgoingMessage message = source.Next();
      message.data = line;
      return publisher.Publish(client, message);
    });
  } else {
    if (arguments.message.count > 1) session.EnableGracefulStop();
    ProgressBar progress(show_progress ? arguments.message.count : 0);
    while (status.ok() && source.count() < arguments.message.count && wait_for_next()) {
      status = publisher.Publish(client, source.Next());
      progress.SetCompleted(source.count());
    }
  }
  status.Update(publisher.Finish(client));
  return status;
}

absl::Status RunPub(Session& session, PubArguments& arguments) {
  if (arguments.lines) arguments.message.body = "";
  absl::StatusOr<MessageSource> source = MessageSource::Create(arguments.message);
  if (!source.ok()) return source.status();
  const auto client = session.Connect({.automatic_ids = arguments.retry});
  if (!client.ok()) return client.status();

  const client::PublishOptions options = BuildPublishOptions(arguments);
  if (session.json() || options.wait_for || (arguments.message.count == 1 && !arguments.lines)) {
    return PublishAll(session, **client, arguments, *source, ConfirmingPublisher(session, options),
                      false);
  }
  return PublishAll(session, **client, arguments, *source,
                    PipeliningPublisher(options.require, !arguments.message.id.empty()), true);
}

}  // namespace

void AddPub(Command& root) {
  const auto arguments = std::make_shared<PubArguments>();
  MessageArguments& message = arguments->message;
  Command command = root.AddSubcommand("pub,publish", "Publish messages");
  const std::vector<Argument> single_body = message.Declare(command);
  Argument lines = command.AddFlag("--lines", arguments->lines,
                                   "Publish each line of standard input as it arrives");
  for (const Argument other : single_body) lines.Excludes(other);
  command.AddOption("--id", "ID", message.id,
                    "The deduplication id; a message with a recent subject and id is dropped");
  command.AddOption("--key", "KEY", message.key,
                    "The ordering key; durables deliver the messages of one key in order");
  command.AddOption("--reply", "SUBJECT", message.reply_to, "The subject to send replies to");
  command.AddFlag("--retry", arguments->retry, "Give each message an id, so that it can be resent");
  command
      .AddOption("--require", "receiver|storage", arguments->require,
                 "Fail unless the message has a receiver, or a durable subscription stores it")
      .OneOf({"receiver", "storage"});
  command.AddFlag("--confirm", arguments->confirm,
                  "Wait until each matching durable subscription has acknowledged");
  command.AddOption("--wait-for", "DURABLE", arguments->wait_for.durables,
                    "Like --confirm, for only this durable; may be repeated");
  command
      .AddOption("--timeout", "DURATION", arguments->wait_for.timeout,
                 "How long to wait for acknowledgements; default 5s")
      .Positive();
  command.SetAction([arguments](Session& session) { return RunPub(session, *arguments); });
}

}  // namespace subgate::cli
