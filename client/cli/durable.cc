// subgate durable
#include <memory>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/message_format.h"
#include "subgate/admin.h"
#include "wire/text.h"

namespace subgate::cli {
namespace {

using client::Admin;
using client::DurableInfo;

// The union of the arguments of all `durable` subcommands.
struct DurableArguments {
  client::DurableConfig config;
  std::optional<ByteSize> max_backlog;
  std::string when_full;
  bool start = false;
  bool end = false;
  std::optional<std::string> time;
  std::vector<int64_t> sequences;
  bool all = false;
  int64_t count = 0;
  MessageStyle style;
};

using AdminAction = absl::Status (*)(Session&, Admin&, const DurableArguments&);

const char* GetWhenFullName(const DurableInfo& info) {
  return info.config.when_full == client::WhenFull::kDropOldest ? "drop-oldest" : "refuse";
}

std::string FormatOldestAge(const DurableInfo& info) {
  return info.oldest_age ? FormatElapsed(*info.oldest_age) : "-";
}

std::string FormatJson(const DurableInfo& info) {
  const client::DurableConfig& config = info.config;
  JsonObject json;
  json.AddString("name", config.name)
      .AddStrings("subjects", config.subjects)
      .AddInteger("backlog_count", info.backlog_count)
      .AddInteger("backlog_bytes", info.backlog_bytes)
      .AddInteger("in_flight_count", info.in_flight_count);
  if (info.oldest_age) json.AddSeconds("oldest_age_seconds", *info.oldest_age);
  json.AddInteger("dead_letter_count", info.dead_letter_count)
      .AddInteger("consumer_count", info.consumer_count)
      .AddBool("callback", info.callback)
      .AddSeconds("ack_wait_seconds", *config.ack_wait)
      .AddInteger("max_attempts", *config.max_attempts)
      .AddSeconds("min_backoff_seconds", *config.min_backoff)
      .AddSeconds("max_backoff_seconds", *config.max_backoff)
      .AddInteger("max_backlog_bytes", *config.max_backlog_bytes)
      .AddString("when_full", GetWhenFullName(info))
      .AddSeconds("retention_seconds", *config.retention)
      .AddBool("ordered", *config.ordered)
      .AddString("owner", *config.owner);
  return json.FormatLine();
}

std::string FormatDetails(const DurableInfo& info) {
  const client::DurableConfig& config = info.config;
  return FormatTable({
      {"Name", config.name + (info.callback ? " (feeds an HTTP callback)" : "")},
      {"Subjects", absl::StrJoin(config.subjects, " ")},
      {"Backlog",
       FormatCount(info.backlog_count, "message") + ", " + FormatBytes(info.backlog_bytes)},
      {"In flight", absl::StrCat(info.in_flight_count)},
      {"Oldest", FormatOldestAge(info)},
      {"Dead letters", absl::StrCat(info.dead_letter_count)},
      {"Consumers", absl::StrCat(info.consumer_count)},
      {"Ack wait", absl::FormatDuration(*config.ack_wait)},
      {"Max attempts", absl::StrCat(*config.max_attempts)},
      {"Backoff", absl::FormatDuration(*config.min_backoff) + " to " +
                      absl::FormatDuration(*config.max_backoff)},
      {"Max backlog", FormatBytes(*config.max_backlog_bytes)},
      {"When full", GetWhenFullName(info)},
      {"Retention", absl::FormatDuration(*config.retention)},
      {"Ordered", *config.ordered ? "yes" : "no"},
      {"Owner", config.owner->empty() ? "-" : *config.owner},
  });
}

absl::Status PrintDurable(Session& session, const absl::StatusOr<DurableInfo>& info) {
  if (info.ok()) session.output().Print(session.json() ? FormatJson(*info) : FormatDetails(*info));
  return info.status();
}

client::DurableConfig BuildDurableConfig(const DurableArguments& arguments) {
  client::DurableConfig config = arguments.config;
  if (arguments.max_backlog) config.max_backlog_bytes = arguments.max_backlog->bytes;
  if (arguments.when_full == "refuse") config.when_full = client::WhenFull::kRefuse;
  if (arguments.when_full == "drop-oldest") config.when_full = client::WhenFull::kDropOldest;
  return config;
}

absl::Status RunDurableCreate(Session& session, Admin& admin, const DurableArguments& arguments) {
  return PrintDurable(session, admin.CreateDurable(BuildDurableConfig(arguments)));
}

absl::Status RunDurableUpdate(Session& session, Admin& admin, const DurableArguments& arguments) {
  return PrintDurable(session, admin.UpdateDurable(BuildDurableConfig(arguments)));
}

absl::Status RunDurableShow(Session& session, Admin& admin, const DurableArguments& arguments) {
  return PrintDurable(session, admin.GetDurable(arguments.config.name));
}

absl::Status RunDurableList(Session& session, Admin& admin, const DurableArguments&) {
  const absl::StatusOr<std::vector<DurableInfo>> durables = admin.ListDurables();
  if (!durables.ok()) return durables.status();
  if (session.json()) {
    for (const DurableInfo& info : *durables) session.output().Print(FormatJson(info));
    return absl::OkStatus();
  }
  TableRows rows = {
      {"NAME", "BACKLOG", "SIZE", "IN FLIGHT", "OLDEST", "DEAD", "CONSUMERS", "SUBJECTS"}};
  for (const DurableInfo& info : *durables) {
    rows.push_back({info.config.name, absl::StrCat(info.backlog_count),
                    FormatBytes(info.backlog_bytes), absl::StrCat(info.in_flight_count),
                    FormatOldestAge(info), absl::StrCat(info.dead_letter_count),
                    absl::StrCat(info.consumer_count), absl::StrJoin(info.config.subjects, " ")});
  }
  if (durables->empty()) {
    PrintStatus("No durable subscriptions");
  } else {
    session.output().Print(FormatTable(rows));
  }
  return absl::OkStatus();
}

absl::Status RunDurableSeek(Session& session, Admin& admin, const DurableArguments& arguments) {
  if (!arguments.start && !arguments.end && !arguments.time) {
    return MakeUsageError("specify the target with --start, --end or --time");
  }
  absl::Time time = arguments.start ? absl::InfinitePast() : absl::InfiniteFuture();
  if (absl::Duration age; arguments.time && ParseValue(*arguments.time, age).empty()) {
    time = absl::Now() - age;
  } else if (arguments.time &&
             !absl::ParseTime(absl::RFC3339_full, *arguments.time, &time, nullptr)) {
    return MakeUsageError(wire::Quote(*arguments.time) +
                          " is not an age such as 15m, or a time such as 2030-01-31T09:00:00Z");
  }
  return PrintDurable(session, admin.SeekDurable(arguments.config.name, time));
}

absl::Status RunDurableDelete(Session&, Admin& admin, const DurableArguments& arguments) {
  absl::Status status = admin.DeleteDurable(arguments.config.name);
  if (status.ok()) PrintStatus("Deleted " + arguments.config.name);
  return status;
}

absl::Status RunDeadLetterList(Session& session, Admin& admin, const DurableArguments& arguments) {
  MessageFormatter formatter(session, arguments.style);
  int64_t count = 0;
  absl::Status status =
      admin.ListDeadLetters(arguments.config.name, [&](const client::DeadLetter& dead_letter) {
        if (session.json()) {
          JsonObject json;
          AddMessageFields(dead_letter.message, !arguments.style.headers_only, json);
          json.AddString("reason", dead_letter.reason)
              .AddString("dead_time", FormatRfc3339(dead_letter.dead_time));
          session.output().Print(json.FormatLine());
        } else {
          session.output().Print(formatter.Format(
              dead_letter.message,
              EscapeLine(
                  absl::StrCat("Dead since ",
                               FormatRfc3339(absl::FromTimeT(absl::ToTimeT(dead_letter.dead_time))),
                               " (", dead_letter.reason, ") on \"",
                               wire::ToAbsl(dead_letter.message.subject()), "\""))));
        }
        ++count;
        return count != arguments.count && !session.stopped();
      });
  if (status.ok() && count == 0) PrintStatus("No dead letters");
  return status;
}

template <bool kPurge>
absl::Status RunDeadLetterAction(Session& session, Admin& admin,
                                 const DurableArguments& arguments) {
  const auto method = kPurge ? &Admin::PurgeDeadLetters : &Admin::RequeueDeadLetters;
  if (arguments.sequences.empty() && !arguments.all) {
    return MakeUsageError("specify the sequences of the dead letters, or --all");
  }
  const absl::StatusOr<int64_t> count = (admin.*method)(arguments.config.name, arguments.sequences);
  if (!count.ok()) return count.status();
  if (session.json()) {
    session.output().Print(JsonObject().AddInteger("count", *count).FormatLine());
  } else {
    PrintStatus((kPurge ? "Purged " : "Requeued ") + FormatCount(*count, "dead letter"));
  }
  const int64_t requested_count =
      std::ssize(std::set(arguments.sequences.begin(), arguments.sequences.end()));
  if (*count >= requested_count) return absl::OkStatus();
  return absl::NotFoundError(FormatCount(requested_count - *count, "sequence") +
                             " matched no dead letter");
}

void DeclareSettings(Command& command, DurableArguments& arguments) {
  client::DurableConfig& config = arguments.config;
  command.AddOption("--ack-wait", "DURATION", config.ack_wait,
                    "The acknowledgement timeout; default 30s");
  command.AddOption("--max-attempts", "N", config.max_attempts,
                    "Failed attempts before a message becomes a dead letter; default 10");
  command.AddOption("--min-backoff", "DURATION", config.min_backoff,
                    "The delay after one failed attempt, then doubled; default 1s");
  command.AddOption("--max-backoff", "DURATION", config.max_backoff,
                    "The maximum delay between attempts; default 5m");
  command.AddOption("--max-backlog", "SIZE", arguments.max_backlog,
                    "The size limit of the backlog; default 4GiB");
  command
      .AddOption("--when-full", "refuse|drop-oldest", arguments.when_full,
                 "The policy at --max-backlog; default refuse")
      .OneOf({"refuse", "drop-oldest"});
  command.AddOption("--retention", "DURATION", config.retention,
                    "How long acknowledged messages are retained for seek; default 0");
  command.AddFlag("--ordered,!--no-ordered", config.ordered, "Deliver one message at a time");
  command.AddOption("--owner", "IDENTITY", config.owner, "The identity that may consume it");
}

}  // namespace

void AddDurable(Command& root) {
  const auto arguments = std::make_shared<DurableArguments>();
  const auto add = [&](Command& parent, const char* names, const char* help, AdminAction action) {
    Command command = parent.AddSubcommand(names, help);
    if (action != RunDurableList) {
      command.AddPositional("NAME", arguments->config.name, "The durable subscription").Required();
    }
    command.SetAction([arguments, action](Session& session) {
      const auto client = session.Connect();
      if (!client.ok()) return client.status();
      Admin admin(**client);
      return action(session, admin, *arguments);
    });
    return command;
  };

  Command durable = root.AddSubcommand("durable", "Manage durable subscriptions");
  Command create = add(durable, "create,add", "Create a durable subscription", RunDurableCreate);
  create.AddPositional("SUBJECT", arguments->config.subjects, "Subjects or patterns").Required();
  DeclareSettings(create, *arguments);
  add(durable, "list,ls", "List durable subscriptions and their backlogs", RunDurableList);
  add(durable, "show,info", "Show a durable subscription's state and settings", RunDurableShow);
  Command update = add(durable, "update,edit", "Update the given settings", RunDurableUpdate);
  update.AddPositional("SUBJECT", arguments->config.subjects, "Replace the subjects with these");
  DeclareSettings(update, *arguments);
  Command seek =
      add(durable, "seek", "Replay retained messages, or skip the backlog", RunDurableSeek);
  const Argument start = seek.AddFlag("--start", arguments->start, "Replay all retained messages");
  const Argument end = seek.AddFlag("--end", arguments->end, "Empty the backlog").Excludes(start);
  seek.AddOption("--time", "WHEN", arguments->time,
                 "Resume from an age, such as 15m, or an RFC 3339 time")
      .Excludes(start)
      .Excludes(end);
  add(durable, "delete,rm", "Delete a durable subscription with its backlog and dead letters",
      RunDurableDelete);

  Command dead = durable.AddSubcommand("dead,dead-letters", "Manage dead letters");
  Command list = add(dead, "list,ls", "Print dead letters with their reasons", RunDeadLetterList);
  list.AddOption("--count", "N", arguments->count, "The maximum number to print");
  arguments->style.Declare(list);
  for (Command command :
       {add(dead, "requeue", "Move dead letters back to the backlog", RunDeadLetterAction<false>),
        add(dead, "purge", "Delete dead letters", RunDeadLetterAction<true>)}) {
    const Argument sequences = command.AddPositional("SEQUENCE", arguments->sequences,
                                                     "The sequence numbers of the dead letters");
    command.AddFlag("--all", arguments->all, "Apply to all dead letters").Excludes(sequences);
  }
}

}  // namespace subgate::cli
