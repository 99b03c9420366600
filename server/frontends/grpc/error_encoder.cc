#include "server/frontends/grpc/error_encoder.h"

#include "server/frontends/grpc/field_encoding.h"
#include "wire/error.h"
#include "wire/text.h"

namespace subgate {
namespace {

// Clients reject trailers over 8 KiB, and the message is in them twice, once percent-encoded.
constexpr size_t kMaxErrorMessageBytes = 1024;

std::string GetTruncatedMessage(const absl::Status& status) {
  const std::string_view message = wire::ToStd(status.message());
  if (message.size() <= kMaxErrorMessageBytes) return std::string(message);
  size_t size = kMaxErrorMessageBytes;
  while (size > 0 && (message[size] & 0xc0) == 0x80) --size;  // Skips UTF-8 continuation bytes.
  return std::string(message.substr(0, size)) + "...";
}

// Encodes the fields that google.rpc.Status and subgate.v1.ItemError share.
std::string EncodeCodeAndMessage(absl::StatusCode code, std::string_view message) {
  std::string encoded;
  AppendVarintField(encoded, 1, static_cast<uint64_t>(code));
  AppendBytesField(encoded, 2, message);
  return encoded;
}

// Encodes a google.rpc.Status without generated code, so that a program that links googleapis does
// not register its descriptors twice.
std::string EncodeRpcStatus(absl::StatusCode code, std::string_view message,
                            std::string_view reason) {
  std::string error_info;
  AppendBytesField(error_info, 1, reason);
  AppendBytesField(error_info, 2, "subgate");
  std::string detail;
  AppendBytesField(detail, 1, "type.googleapis.com/google.rpc.ErrorInfo");
  AppendBytesField(detail, 2, error_info);
  std::string encoded = EncodeCodeAndMessage(code, message);
  AppendBytesField(encoded, 3, detail);
  return encoded;
}

}  // namespace

ErrorEncoder::ErrorEncoder(metrics::Registry& registry) {
  for (const wire::Reason reason : wire::GetAllReasons()) {
    const std::string name(GetReasonName(reason));
    counters_by_reason_[name] = &registry.AddCounter(
        "subgate_errors_total", "Errors sent to gRPC clients, for a call or for one item of it.",
        {{"reason", name}});
  }
}

void ErrorEncoder::CountError(const std::string& reason) const {
  const auto entry = counters_by_reason_.find(reason);
  if (entry != counters_by_reason_.end()) entry->second->Add();
}

grpc::Status ErrorEncoder::EncodeCallStatus(const absl::Status& status,
                                            grpc::ServerContext& context) const {
  if (status.ok()) return grpc::Status::OK;
  const auto code = static_cast<grpc::StatusCode>(status.code());
  const std::string message = GetTruncatedMessage(status);
  const std::string reason = wire::ReasonOf(status);
  if (reason.empty()) return {code, message};
  CountError(reason);
  context.AddTrailingMetadata(wire::kReasonTrailer, reason);
  return {code, message, EncodeRpcStatus(status.code(), message, reason)};
}

std::string ErrorEncoder::EncodeItemError(const absl::Status& status) const {
  const std::string reason = wire::ReasonOf(status);
  CountError(reason);
  std::string encoded = EncodeCodeAndMessage(status.code(), GetTruncatedMessage(status));
  AppendBytesField(encoded, 3, reason);
  return encoded;
}

}  // namespace subgate
