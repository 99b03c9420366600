// subgate request
#include <memory>

#include "absl/strings/str_cat.h"
#include "client/cli/message_format.h"
#include "client/cli/message_source.h"
#include "client/cpp/src/monotonic_time.h"
#include "wire/error.h"

namespace subgate::cli {
namespace {

struct RequestArguments {
  MessageArguments message;
  MessageStyle style;
  client::RequestOptions options;
};

// Sends one request and prints its replies as they arrive.
absl::Status SendRequest(Session& session, client::Client& client,
                         const client::OutgoingMessage& message,
                         const client::RequestOptions& options, MessageFormatter& formatter) {
  const client::MonotonicTime start = client::MonotonicTime::Now();
  absl::Status failure;
  int reply_count = 0;
  client::MonotonicNotification done;
  const auto print = [&](const client::Reply& reply) {
    if (reply.message == nullptr) {
      failure.Update(reply.status);
    } else {
      ++reply_count;
      if (!reply.status.ok()) {
        failure.Update(
            wire::WithPrefix(absl::StrCat("the responder failed with ",
                                          absl::StatusCodeToString(reply.status.code()), ": "),
                             reply.status));
      }
      if (reply.status.ok() || session.json()) {
        session.output().Print(formatter.Format(
            *reply.message, "Reply after " + FormatElapsed(client::MonotonicTime::Now() - start)));
      }
    }
    if (!reply.more) done.Notify();
  };
  if (absl::Status status = client.RequestAsync(message, print, options); !status.ok()) {
    return status;
  }
  done.Wait();
  if (!failure.ok() || reply_count >= options.max_replies) return failure;
  return wire::Error(
      wire::Reason::kRequestTimeout,
      absl::StrCat("only ", reply_count, " of ", options.max_replies, " replies arrived within ",
                   absl::FormatDuration(options.timeout)));
}

absl::Status RunRequest(Session& session, const RequestArguments& arguments) {
  absl::StatusOr<MessageSource> source = MessageSource::Create(arguments.message);
  if (!source.ok()) return source.status();
  const auto client = session.Connect();
  if (!client.ok()) return client.status();
  client::RequestOptions options = arguments.options;
  if (options.max_replies == 0) options.max_replies = client::kAllReplies;
  if (arguments.message.count > 1) session.EnableGracefulStop();

  MessageFormatter formatter(session, arguments.style);
  absl::Status status;
  do {
    status = SendRequest(session, **client, source->Next(), options, formatter);
  } while (status.ok() && source->count() < arguments.message.count &&
           session.Sleep(arguments.message.sleep));
  return status;
}

}  // namespace

void AddRequest(Command& root) {
  const auto arguments = std::make_shared<RequestArguments>();
  Command command = root.AddSubcommand("request,req", "Send a request and print the reply");
  arguments->message.Declare(command);
  command
      .AddOption("--timeout", "DURATION", arguments->options.timeout,
                 "How long to wait for replies; default 5s")
      .Positive();
  command.AddOption("--replies", "N", arguments->options.max_replies,
                    "The number of replies to wait for, or 0 for all until the timeout; default 1");
  arguments->style.Declare(command);
  command.SetAction([arguments](Session& session) { return RunRequest(session, *arguments); });
}

}  // namespace subgate::cli
