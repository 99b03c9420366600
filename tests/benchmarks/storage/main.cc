// The client side of storage_rows.py. It prints its metrics as a JSON object.
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <semaphore>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "subgate/admin.h"
#include "subgate/client.h"

ABSL_FLAG(int, port, 0, "The server's gRPC port on 127.0.0.1");
ABSL_FLAG(std::string, step, "", "fill, count or drain one durable, or create or spread over many");
ABSL_FLAG(int64_t, messages, 0, "How many messages of 128 bytes");
ABSL_FLAG(bool, ids, false, "fill: give each message an id");
ABSL_FLAG(int, durables, 10'000,
          "create, spread: how many durables, each with a subject and a consumer");
ABSL_FLAG(bool, stuck, false, "spread: the durable that gets every tenth message has no consumer");

namespace subgate::client {
namespace {

void CheckCondition(bool condition, const std::string& message) {
  if (condition) return;
  std::cerr << message << "\n";
  std::_Exit(1);
}

void CheckStatus(const absl::Status& status) { CheckCondition(status.ok(), status.ToString()); }

template <typename Value>
Value GetValueOrFail(absl::StatusOr<Value> value) {
  CheckStatus(value.status());
  return *std::move(value);
}

double ComputeRate(int64_t count, absl::Time start) {
  return static_cast<double>(count) / absl::ToDoubleSeconds(absl::Now() - start);
}

// Each message starts with its number.
template <typename SubjectFunction>
void PublishAll(Client& client, int64_t count, const SubjectFunction& get_subject) {
  std::string data(128, 'x');
  for (int64_t number = 0; number < count; ++number) {
    std::memcpy(data.data(), &number, sizeof number);
    CheckStatus(client.Publish(get_subject(number), data));
  }
  CheckStatus(client.Flush());
}

std::string FillBacklog(Client& client, int64_t count) {
  GetValueOrFail(Admin(client).CreateDurable({.name = "backlog", .subjects = {"backlog"}}));
  const absl::Time start = absl::Now();
  PublishAll(client, count, [](int64_t) { return "backlog"; });
  return absl::StrCat("\"fill_rate\": ", ComputeRate(count, start));
}

std::string CheckBacklogCount(Client& client, int64_t count) {
  const int64_t actual = GetValueOrFail(Admin(client).GetDurable("backlog")).backlog_count;
  CheckCondition(actual == count,
                 absl::StrCat("the backlog has ", actual, " messages, not ", count));
  return "";
}

std::string DrainBacklog(Client& client, int64_t count) {
  const absl::Time start = absl::Now();
  int64_t next = 0;
  const auto handler = [&](const Message& message) {
    if (std::memcmp(message.data().data(), &next, sizeof next) != 0) {
      CheckCondition(false, absl::StrCat("message ", next, " is out of order"));
    }
    ++next;
    return Verdict::Ack();
  };
  CheckStatus(GetValueOrFail(client.Consume({.durable = "backlog", .max_messages = count}, handler))
                  .Wait());
  return absl::StrCat("\"drain_rate\": ", ComputeRate(count, start), CheckBacklogCount(client, 0));
}

// The first durable receives every tenth message. Phase one sends ten times `count` messages to it
// and the second durable. Phase two spreads `count` messages over all durables, and measures the
// delivery rate of all but the first.
std::string SpreadOverDurables(Client& client, int64_t count, int durables, bool stuck) {
  std::atomic<int64_t> remaining_count = 0;
  std::binary_semaphore all_received(0);
  std::vector<std::string> names;
  std::vector<Subscription> consumers;
  for (int i = 0; i < durables; ++i) {
    const std::string& name = names.emplace_back(absl::StrCat("d", i));
    const auto handler = [&, i](const Message&) {
      if (i > 0 && --remaining_count == 0) all_received.release();
      return Verdict::Ack();
    };
    consumers.push_back(
        GetValueOrFail(client.Consume({.durable = name, .subjects = {name}}, handler)));
  }
  if (stuck) consumers.front().Unsubscribe();
  const auto deliver = [&](int64_t messages, int other_count) {
    const int64_t expected = messages - (messages + 9) / 10;
    remaining_count = expected;
    const absl::Time start = absl::Now();
    PublishAll(client, messages, [&](int64_t number) -> std::string_view {
      return names[number % 10 == 0 ? 0 : 1 + number % other_count];
    });
    all_received.acquire();
    return ComputeRate(expected, start);
  };
  deliver(10 * count, 1);
  const double rate = deliver(count, durables - 1);
  consumers.clear();
  return absl::StrCat("\"rate\": ", rate, ", \"backlog_bytes\": ",
                      GetValueOrFail(Admin(client).GetDurable(names[0])).backlog_bytes);
}

std::string CreateDurables(Client& client, int durables) {
  const absl::Time start = absl::Now();
  for (int i = 0; i < durables; ++i) {
    const std::string name = absl::StrCat("d", i);
    GetValueOrFail(Admin(client).CreateDurable({.name = name, .subjects = {name}}));
  }
  return absl::StrCat("\"create_rate\": ", ComputeRate(durables, start));
}

std::string RunStep() {
  const std::unique_ptr<Client> client = GetValueOrFail(
      Client::Connect({.address = absl::StrCat("127.0.0.1:", absl::GetFlag(FLAGS_port)),
                       .automatic_ids = absl::GetFlag(FLAGS_ids),
                       .on_error = CheckStatus}));
  const std::string step = absl::GetFlag(FLAGS_step);
  const int64_t count = absl::GetFlag(FLAGS_messages);
  if (step == "fill") return FillBacklog(*client, count);
  if (step == "count") return CheckBacklogCount(*client, count);
  if (step == "drain") return DrainBacklog(*client, count);
  if (step == "create") return CreateDurables(*client, absl::GetFlag(FLAGS_durables));
  CheckCondition(step == "spread", "unknown --step; see --help");
  return SpreadOverDurables(*client, count, absl::GetFlag(FLAGS_durables),
                            absl::GetFlag(FLAGS_stuck));
}

}  // namespace
}  // namespace subgate::client

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  const std::string metrics = subgate::client::RunStep();
  std::cout << "{" << metrics << "}\n";
}
