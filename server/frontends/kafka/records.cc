#include "server/frontends/kafka/records.h"

#include <zlib.h>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "server/broker/foreign_headers.h"
#include "server/frontends/bridge/loop_detection.h"
#include "server/frontends/bridge/name_map.h"
#include "server/net/url.h"
#include "server/router/patterns.h"
#include "server/util/digest.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate::bridges::kafka {
namespace {

using wire::ToAbsl;

constexpr std::string_view kSubjectHeader = "Subgate-Subject";
constexpr std::string_view kIdHeader = "Subgate-Message-Id";
constexpr std::string_view kContentTypeHeader = "content-type";
// These represent what a message cannot: a binary or long key, and a null value.
constexpr std::string_view kKeyHeader = "Subgate-Key-bin";
constexpr std::string_view kTombstoneHeader = "Subgate-Tombstone";

std::string_view MakeView(const void* data, size_t size) {
  return {static_cast<const char*>(data), data == nullptr ? 0 : size};
}

// librdkafka encodes a null pointer as a null value, which differs from an empty value.
char* GetNonNullData(std::string_view bytes) {
  return const_cast<char*>(bytes.empty() ? "" : bytes.data());
}

bool IsValidAttribute(std::string_view text) {
  return text.size() <= kMaxAttributeBytes && wire::IsUtf8(text);
}

}  // namespace

rd_kafka_resp_err_t ProduceMessage(rd_kafka_t* producer, rd_kafka_topic_t* topic,
                                   const wire::MessageView& message, std::string_view hop,
                                   void* opaque) {
  const std::vector<wire::Header> message_headers = message.headers();
  rd_kafka_headers_t* const headers = rd_kafka_headers_new(message_headers.size() + 4);
  const auto add_header = [headers](std::string_view name, std::string_view value) {
    rd_kafka_header_add(headers, GetNonNullData(name), std::ssize(name), GetNonNullData(value),
                        std::ssize(value));
  };
  std::string_view key = message.key();
  std::string binary_key;
  std::string_view hops;
  std::string_view id = message.id();
  bool tombstone = false;
  for (const auto& [name, value] : message_headers) {
    if (name == kHopsHeader) {
      hops = value;
    } else if (name == kIdHeader) {
      id = value;
    } else if (name == kKeyHeader && absl::Base64Unescape(ToAbsl(value), &binary_key)) {
      key = binary_key;
    } else if (name == kTombstoneHeader && value == "true" && message.data().empty()) {
      tombstone = true;
    } else {
      add_header(name, value);
    }
  }
  std::string storage;
  if (!hop.empty()) hops = AppendHop(hops, hop, storage);
  // These are added last, because consumers use the last header of each name.
  if (!hops.empty()) add_header(kHopsHeader, hops);
  if (!id.empty()) add_header(kIdHeader, id);
  if (!message.content_type().empty()) add_header(kContentTypeHeader, message.content_type());
  add_header(kSubjectHeader, message.subject());

  // The payload is copied because an abandoned client (see Client) outlives `message`.
  const rd_kafka_resp_err_t error = rd_kafka_producev(
      producer, RD_KAFKA_V_RKT(topic), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
      RD_KAFKA_V_VALUE(tombstone ? nullptr : GetNonNullData(message.data()), message.data().size()),
      RD_KAFKA_V_KEY(key.empty() ? nullptr : key.data(), key.size()), RD_KAFKA_V_HEADERS(headers),
      RD_KAFKA_V_OPAQUE(opaque), RD_KAFKA_V_END);
  if (error != RD_KAFKA_RESP_ERR_NO_ERROR) rd_kafka_headers_destroy(headers);
  return error;
}

RecordReader::RecordReader(const Options& options, const Route& route, std::string hop)
    : route_(route),
      hop_(std::move(hop)),
      id_prefix_(absl::StrCat(options.GetName(), "/", route.topic, "/")),
      wildcard_count_(NameTemplate::FromPattern(route.subject).wildcard_count()) {}

absl::Status RecordReader::Read(const rd_kafka_message_t& record) {
  string_storage_.clear();
  const std::string_view key = MakeView(record.key, record.key_len);
  message_ = {.data = MakeView(record.payload, record.len), .key = key};

  ReadHeaders(record);
  SetMessageId(record);
  original_subject_ = ExtractHeader(kSubjectHeader);
  const std::string_view hops = ExtractHeader(kHopsHeader);
  produced_by_this_bridge_ = ContainsHop(hops, hop_);
  if (const std::string_view type = ExtractHeader(kContentTypeHeader); IsValidAttribute(type)) {
    message_.content_type = type;
  } else {
    headers_.emplace_back(kContentTypeHeader, type);
  }
  for (auto& [name, value] : headers_) {
    if (!wire::IsUtf8(name)) name = StoreString(http::PercentEncode(name));
  }
  NormalizeForeignHeaders(headers_, string_storage_);
  headers_.emplace_back(kHopsHeader,
                        AppendHop(wire::IsUtf8(hops) ? hops : "", hop_, hops_storage_));
  if (record.payload == nullptr) headers_.emplace_back(kTombstoneHeader, "true");
  if (!IsValidAttribute(key)) {
    constexpr size_t kDigestBytes = 16;
    headers_.emplace_back(kKeyHeader, StoreString(absl::Base64Escape(ToAbsl(key))));
    message_.key = StoreString(ComputeHexDigest({key}, kDigestBytes));
  }
  message_.headers = headers_;
  return ResolveSubject(key);
}

// Kafka reuses offsets in a recreated or truncated topic, so the position alone is not unique.
void RecordReader::SetMessageId(const rd_kafka_message_t& record) {
  uLong checksum = 0;
  const auto add_to_checksum = [&](std::string_view bytes) {
    checksum =
        crc32_z(checksum, reinterpret_cast<const Bytef*>(GetNonNullData(bytes)), bytes.size());
  };
  add_to_checksum(message_.key);
  add_to_checksum(message_.data);
  for (const auto& [name, value] : headers_) add_to_checksum(value);
  id_ = id_prefix_;
  absl::StrAppend(&id_, record.partition, "/", record.offset, "/",
                  rd_kafka_message_timestamp(&record, nullptr), "-",
                  absl::Hex(checksum, absl::kZeroPad8));
  message_.id = id_;
}

void RecordReader::ReadHeaders(const rd_kafka_message_t& record) {
  headers_.clear();
  rd_kafka_headers_t* headers = nullptr;
  if (rd_kafka_message_headers(&record, &headers) != RD_KAFKA_RESP_ERR_NO_ERROR) return;
  const char* name = nullptr;
  const void* value = nullptr;
  size_t size = 0;
  while (rd_kafka_header_get_all(headers, headers_.size(), &name, &value, &size) ==
         RD_KAFKA_RESP_ERR_NO_ERROR) {
    headers_.emplace_back(name, MakeView(value, size));
  }
}

std::string_view RecordReader::ExtractHeader(std::string_view name) {
  for (size_t i = headers_.size(); i-- > 0;) {
    if (!absl::EqualsIgnoreCase(ToAbsl(headers_[i].first), ToAbsl(name))) continue;
    const std::string_view value = headers_[i].second;
    headers_.erase(headers_.begin() + static_cast<ptrdiff_t>(i));
    return value;
  }
  return {};
}

absl::Status RecordReader::ResolveSubject(std::string_view key) {
  if (wildcard_count_ == 0) {
    message_.subject = route_.subject;
    return absl::OkStatus();
  }
  const bool use_key = route_.subject_from_key || original_subject_.empty();
  if (!use_key && wire::CheckSubject(original_subject_).ok() &&
      Covers(route_.subject, original_subject_)) {
    message_.subject = original_subject_;
    return absl::OkStatus();
  }
  if (wildcard_count_ > 1 || (use_key && key.empty())) {
    std::string required = route_.subject_from_key ? "a key" : "a Subgate-Subject header";
    if (wildcard_count_ == 1 && !route_.subject_from_key) required += " or a key";
    return absl::InvalidArgumentError(
        absl::StrCat("the record needs ", required, " that matches ", wire::Quote(route_.subject)));
  }
  absl::StatusOr<std::string> subject =
      BuildSubject(route_.subject, {std::string(use_key ? key : original_subject_)});
  if (!subject.ok()) return subject.status();
  message_.subject = StoreString(*std::move(subject));
  return absl::OkStatus();
}

}  // namespace subgate::bridges::kafka
