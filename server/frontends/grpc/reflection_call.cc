// Server reflection, in the versions v1 and v1alpha. It reads only the in-memory descriptor pool,
// so it runs on the event loop.
#include <grpcpp/support/async_stream.h>

#include <algorithm>
#include <string>
#include <vector>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/descriptor.pb.h"
#include "grpc/reflection/v1/reflection.pb.h"
#include "server/frontends/grpc/buffers.h"
#include "server/frontends/grpc/call.h"
#include "server/frontends/grpc/request_parsing.h"
#include "server/util/status_macros.h"
#include "wire/text.h"

namespace subgate {
namespace {

using google::protobuf::DescriptorPool;
using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;

// A response repeats its request, and the caller is not authenticated.
constexpr size_t kMaxReflectionRequestBytes = size_t{4} << 10;

// Appends `file` and its transitive imports to `files`, each once.
void CollectFiles(const google::protobuf::FileDescriptor* file,
                  std::vector<const google::protobuf::FileDescriptor*>& files) {
  if (std::ranges::contains(files, file)) return;
  files.push_back(file);
  for (int i = 0; i < file->dependency_count(); ++i) CollectFiles(file->dependency(i), files);
}

absl::Status DescribeFile(const google::protobuf::FileDescriptor* file, std::string_view query,
                          ServerReflectionResponse& response) {
  if (file == nullptr) return absl::NotFoundError("no file matches " + wire::Quote(query));
  std::vector<const google::protobuf::FileDescriptor*> files;
  CollectFiles(file, files);
  for (const auto* const collected : files) {
    google::protobuf::FileDescriptorProto proto;
    collected->CopyTo(&proto);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        proto.SerializeAsString());
  }
  return absl::OkStatus();
}

// The server's files define no extensions.
absl::Status ListExtensionNumbers(const std::string& type_name,
                                  ServerReflectionResponse& response) {
  if (DescriptorPool::generated_pool()->FindMessageTypeByName(type_name) == nullptr) {
    return absl::NotFoundError("unknown message type " + wire::Quote(type_name));
  }
  response.mutable_all_extension_numbers_response()->set_base_type_name(type_name);
  return absl::OkStatus();
}

absl::Status RunReflectionQuery(const ServerReflectionRequest& request,
                                const CallRegistry& registry, ServerReflectionResponse& response) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  switch (request.message_request_case()) {
    case ServerReflectionRequest::kFileByFilename:
      return DescribeFile(pool.FindFileByName(request.file_by_filename()),
                          request.file_by_filename(), response);
    case ServerReflectionRequest::kFileContainingSymbol:
      return DescribeFile(pool.FindFileContainingSymbol(request.file_containing_symbol()),
                          request.file_containing_symbol(), response);
    case ServerReflectionRequest::kFileContainingExtension:
      return absl::NotFoundError("the server's files define no extensions");
    case ServerReflectionRequest::kAllExtensionNumbersOfType:
      return ListExtensionNumbers(request.all_extension_numbers_of_type(), response);
    case ServerReflectionRequest::kListServices:
      for (const std::string& name : registry.GetServiceNames()) {
        response.mutable_list_services_response()->add_service()->set_name(name);
      }
      return absl::OkStatus();
    default:
      return absl::UnimplementedError("message_request is unset or unknown");
  }
}

// Alternates between one read and one write, so a client that does not read buffers one response.
class ReflectionCall final : public Call {
 public:
  static constexpr MethodType kMethodType = MethodType::kBidiStream;

  explicit ReflectionCall(MethodState& method) : Call(method), stream_(&context()) {}

 private:
  void Accept() override { RequestCall(nullptr, stream_); }
  void OnStart() override {}

  void Finish(const absl::Status& status) override {
    stream_.Finish(PrepareFinish(status), StartOperation(kFinish));
  }

  void OnReadDone(bool ok) override {
    const absl::Status status = ok ? HandleRequest(ConsumeRequest(request_)) : absl::OkStatus();
    if (!ok || !status.ok()) Finish(status);
  }

  // A failed query gets an ErrorResponse. Only an invalid request ends the stream.
  absl::Status HandleRequest(const Bytes& encoded_request) {
    if (encoded_request.size() > kMaxReflectionRequestBytes) {
      return wire::Error(wire::Reason::kMessageTooLarge,
                         absl::StrCat("the reflection request has ", encoded_request.size(),
                                      " bytes and the limit is ", kMaxReflectionRequestBytes));
    }
    ServerReflectionResponse response;
    ServerReflectionRequest& request = *response.mutable_original_request();
    SUBGATE_RETURN_IF_ERROR(ParseRequest(encoded_request.view(), request));
    response.set_valid_host(request.host());
    const absl::Status status = RunReflectionQuery(request, registry(), response);
    if (!status.ok()) {
      response.mutable_error_response()->set_error_code(status.raw_code());
      response.mutable_error_response()->set_error_message(std::string(status.message()));
    }
    stream_.Write(MoveToBuffer(response.SerializeAsString()), StartOperation(kWrite));
    return absl::OkStatus();
  }

  void Advance(bool /*woken*/) override {
    if (IsInFlight(kWrite)) return;
    const absl::Status drain_status = frontend().drain.CheckBefore(DrainPhase::kClosing);
    if (!drain_status.ok()) {
      Finish(drain_status);
    } else if (!IsInFlight(kRead)) {
      stream_.Read(&request_, StartOperation(kRead));
    }
  }

  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_;
  grpc::ByteBuffer request_;
};

}  // namespace

std::vector<Method> GetReflectionMethods() {
  const auto make_method = [](const char* service_name) {
    return MakeMethod<ReflectionCall>(service_name, "ServerReflectionInfo",
                                      MethodRole::kReflection);
  };
  return {make_method("grpc.reflection.v1.ServerReflection"),
          make_method("grpc.reflection.v1alpha.ServerReflection")};
}

}  // namespace subgate
