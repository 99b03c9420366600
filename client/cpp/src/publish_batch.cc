#include "client/cpp/src/publish_batch.h"

#include <algorithm>
#include <array>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "wire/error.h"
#include "wire/fields.h"
#include "wire/message.h"

namespace subgate::client {
namespace {

constexpr size_t kIdPrefixSize = 25;

}  // namespace

std::pair<PublishBatch, PublishBatch> PublishBatch::Split(
    const std::function<bool(int, const Message&)>& is_in_second_part) && {
  std::array<PublishBatch, 2> parts;
  std::array<WriteBuffer, 2> buffers;
  std::array<std::string_view, 2> last_subjects;
  auto callback = callbacks.begin();
  int index = 0;
  wire::ForEachRecord(AsStringView(records), [&](const Message& message) {
    const size_t part_index = is_in_second_part(index, message) ? 1 : 0;
    PublishBatch& part = parts[part_index];
    char* const output =
        buffers[part_index].Reserve(wire::BytesFieldSize(message.encoded().size()));
    buffers[part_index].Commit(
        wire::WriteBytesField(output, wire::kRecordField, message.encoded()));
    if (callback != callbacks.end() && callback->index == index) {
      part.callbacks.push_back({part.message_count, std::move(callback->done)});
      ++callback;
    }
    part.mixed_subjects |= part.message_count > 0 && last_subjects[part_index] != message.subject();
    last_subjects[part_index] = message.subject();
    ++part.message_count;
    ++index;
  });
  for (size_t part_index = 0; part_index < parts.size(); ++part_index) {
    parts[part_index].records = buffers[part_index].Release();
    parts[part_index].tag = tag;
    parts[part_index].require = require;
    parts[part_index].is_barrier = is_barrier;
  }
  return {std::move(parts[0]), std::move(parts[1])};
}

bool PublishBatch::IsRetriable() const {
  if (!HasReason(status, wire::Reason::kNatsUnavailable)) {
    return HasReason(status, wire::Reason::kDraining);
  }
  bool all_have_ids = true;
  wire::ForEachRecord(AsStringView(records), [&](const Message& message) {
    all_have_ids = all_have_ids && message.has(wire::kId);
  });
  return all_have_ids;
}

bool PublishBatch::MayContainValidMessages() const {
  return message_count > 1 &&
         (mixed_subjects || HasReason(status, wire::Reason::kMessageTooLarge) ||
          HasReason(status, wire::Reason::kBatchTooLarge));
}

void PublishBatch::RunCallbacks(const Connection& connection) const {
  for (const Callback& callback : callbacks) {
    const bool duplicate = std::ranges::binary_search(duplicate_indexes, callback.index);
    connection.CatchExceptions([&] { callback.done(status, duplicate); }).IgnoreError();
  }
}

IdGenerator::IdGenerator() {
  std::random_device random;
  id_ = absl::StrFormat("%08x%08x%08x-", random(), random(), random());
}

std::string_view IdGenerator::Next() {
  id_.resize(kIdPrefixSize);
  ++id_count_;
  absl::StrAppend(&id_, id_count_);
  return id_;
}

}  // namespace subgate::client
