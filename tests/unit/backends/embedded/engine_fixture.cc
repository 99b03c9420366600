#include "tests/unit/backends/embedded/engine_fixture.h"

#include <cstdlib>
#include <stdexcept>

#include "absl/time/clock.h"
#include "server/backends/embedded/rows.h"

namespace subgate::testing {
namespace {

std::filesystem::path CreateTemporaryDirectory() {
  std::string path = ::testing::TempDir() + "subgate-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("cannot create " + path);
  return path;
}

}  // namespace

void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

ReceivedMessage ParseMessage(std::string_view message) {
  wire::MessageView view;
  EXPECT_TRUE(view.Parse(message));
  return {std::string(view.data()), std::string(view.ack_id()), view.sequence(),
          view.delivery_attempt(), view.publish_time().value()};
}

Strings GetPayloads(const std::vector<ReceivedMessage>& messages) {
  Strings data;
  for (const ReceivedMessage& message : messages) data.push_back(message.data);
  return data;
}

TestConsumer::TestConsumer(EngineFixture& fixture, const SubscribeOptions& options)
    : fixture_(fixture),
      subscription_(ValueOrThrow(
          fixture.engine->Subscribe(options, [woken = is_woken_] { *woken = true; }))) {}

std::vector<ReceivedMessage> TestConsumer::Poll() {
  std::vector<ReceivedMessage> messages;
  if (!is_woken_->exchange(false)) return messages;
  constexpr size_t kMaxBytes = 100'000;
  while (true) {
    const Delivery delivery = subscription_->Dequeue(kMaxBytes);
    if (delivery.empty() || !delivery.end.ok()) break;
    for (const Bytes& records : delivery.records) {
      EXPECT_TRUE(records.size() <= kMaxBytes || delivery.message_count == 1);
      wire::ForEachRecord(records.view(), [&](const wire::MessageView& message) {
        messages.push_back(ParseMessage(message.encoded()));
      });
    }
  }
  return messages;
}

std::vector<ReceivedMessage> TestConsumer::Dequeue() {
  std::vector<ReceivedMessage> messages;
  do {
    for (ReceivedMessage& message : Poll()) messages.push_back(std::move(message));
    fixture_.WaitForStorage();
  } while (*is_woken_);
  return messages;
}

EngineFixture::EngineFixture() : directory(CreateTemporaryDirectory()) {
  options.data_dir = directory / "data";
}

EngineFixture::~EngineFixture() {
  Close();
  std::filesystem::remove_all(directory);
}

absl::Status EngineFixture::TryOpen() {
  auto opened = DurableEngine::Open({options.data_dir, disk->file_system()}, options, environment,
                                    [this](Batch event) { events.push_back(std::move(event)); });
  if (!opened.ok()) return opened.status();
  engine = *std::move(opened);
  return absl::OkStatus();
}

void EngineFixture::Restart() {
  Close();
  ThrowIfError(TryOpen());
}

void EngineFixture::CreateDurable(DurableConfig config) {
  if (config.name.empty()) config.name = "d";
  if (config.patterns.empty()) config.patterns = {"a"};
  ValueOrThrow(durables().Create(config));
}

std::unique_ptr<TestConsumer> EngineFixture::AttachConsumer(int max_in_flight,
                                                            const std::string& name) {
  return std::make_unique<TestConsumer>(
      *this, SubscribeOptions{.durable = name, .max_in_flight = max_in_flight});
}

Batch EngineFixture::MakeBatch(const std::vector<TestMessage>& messages) {
  std::vector<wire::OutgoingMessage> outgoing;
  outgoing.reserve(messages.size());
  for (const TestMessage& sent : messages) {
    outgoing.push_back({.subject = sent.subject, .data = sent.data, .key = sent.key});
  }
  return ValueOrThrow(Batch::FromMessages(outgoing, environment.limits, memory));
}

std::future<absl::Status> EngineFixture::StartPublish(const std::vector<TestMessage>& messages,
                                                      std::string fingerprints) {
  const auto stored = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> result = stored->get_future();
  Batch batch = MakeBatch(messages);
  absl::StatusOr<Admission> admission = engine->Admit(batch, {});
  if (!admission.ok()) {
    stored->set_value(admission.status());
    return result;
  }
  engine->Store(
      *std::move(admission), std::move(batch), std::move(fingerprints),
      [stored](absl::Status status) { stored->set_value(status); }, nullptr);
  return result;
}

std::future<std::vector<Confirmation>> EngineFixture::PublishAndWait(
    const std::vector<TestMessage>& messages, const WaitFor& wait_for) {
  const auto confirmed = std::make_shared<std::promise<std::vector<Confirmation>>>();
  std::future<std::vector<Confirmation>> result = confirmed->get_future();
  const Batch batch = MakeBatch(messages);
  engine->Store(
      ValueOrThrow(engine->Admit(batch, {.wait_for = wait_for})), batch, {},
      [](absl::Status status) { EXPECT_TRUE(status.ok()); },
      [confirmed](std::vector<Confirmation> all) { confirmed->set_value(std::move(all)); });
  WaitForStorage();
  return result;
}

absl::StatusOr<std::vector<AckFailure>> EngineFixture::ApplyAckChanges(
    const std::vector<AckChange>& changes, std::optional<std::string_view> owner) const {
  using Result = absl::StatusOr<std::vector<AckFailure>>;
  const auto done = std::make_shared<std::promise<Result>>();
  std::future<Result> result = done->get_future();
  durables().Ack(changes, [done](Result failures) { done->set_value(std::move(failures)); }, owner);
  return result.get();
}

absl::Status EngineFixture::Respond(const ReceivedMessage& message, Action action,
                                    std::optional<absl::Duration> delay,
                                    std::string_view reason) const {
  const std::vector<AckFailure> failures =
      ValueOrThrow(ApplyAckChanges({{message.ack_id, action, delay, reason}}));
  return failures.empty() ? absl::OkStatus() : failures.front().error;
}

absl::Status EngineFixture::TryAck(const std::vector<ReceivedMessage>& messages) const {
  std::vector<AckChange> changes;
  changes.reserve(messages.size());
  for (const ReceivedMessage& message : messages) changes.push_back({message.ack_id});
  const absl::StatusOr<std::vector<AckFailure>> failures = ApplyAckChanges(changes);
  return !failures.ok() || failures->empty() ? failures.status() : failures->front().error;
}

Strings EngineFixture::ConsumeBacklog(const std::string& name) {
  const std::unique_ptr<TestConsumer> consumer = AttachConsumer(1000, name);
  Strings data;
  while (true) {
    const std::vector<ReceivedMessage> messages = consumer->Dequeue();
    if (messages.empty()) break;
    for (const ReceivedMessage& message : messages) data.push_back(message.data);
    Ack(messages);
  }
  return data;
}

std::vector<DeadLetter> EngineFixture::ListDeadLetters(const std::string& name) const {
  return ValueOrThrow(durables().ListDeadLetters(name, 0, 100'000));
}

void EngineFixture::WaitForStorage() const {
  // Each call waits for two iterations of the storage thread.
  for (int i = 0; i < 2; ++i) engine->metadata_store().Get("").IgnoreError();
}

void EngineFixture::Advance(absl::Duration duration) {
  clock.Advance(duration);
  WaitForStorage();
}

void EngineFixture::AdvanceUntil(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  while (!condition()) {
    if (absl::Now() > deadline) throw std::runtime_error("AdvanceUntil() timed out");
    Advance(absl::Seconds(1));
  }
}

Strings EngineFixture::ReadFingerprints() const {
  Strings fingerprints;
  ThrowIfError(engine->ForEachFingerprintRow(
      [&](absl::Time, std::string_view row) { fingerprints.emplace_back(row); }));
  return fingerprints;
}

double EngineFixture::GetMetric(const std::string& name) const {
  for (const prometheus::MetricFamily& family : metrics.Collect()) {
    if (family.name != name) continue;
    double sum = 0;
    for (const auto& series : family.metric) sum += series.gauge.value + series.counter.value;
    return sum;
  }
  throw std::runtime_error("there is no metric " + name);
}

uint64_t EngineFixture::GetDiskBytes() const {
  uint64_t bytes = 0;
  for (const auto& file : std::filesystem::directory_iterator(directory / "data/db")) {
    std::error_code removed;
    const uint64_t size = file.file_size(removed);
    if (!removed) bytes += size;
  }
  return bytes;
}

int EngineFixture::CountMessageRows() {
  Close();
  const auto database = ValueOrThrow(embedded::Database::Open(
      {options.data_dir, disk->file_system()}, options.store_memory_bytes));
  int row_count = 0;
  ThrowIfError(database->Scan(embedded::ColumnFamily::kBlocks, "", "\xff", [&](auto, auto) {
    ++row_count;
    return true;
  }));
  ThrowIfError(
      database->Scan(embedded::ColumnFamily::kIndex, "", "\xff", [&](std::string_view key, auto) {
        using enum embedded::RowKind;
        const auto kind = static_cast<embedded::RowKind>(key.front());
        if (kind == kBacklog || kind == kRetained || kind == kDeadLetter || kind == kBlockUsage)
          ++row_count;
        return true;
      }));
  return row_count;
}

}  // namespace subgate::testing
