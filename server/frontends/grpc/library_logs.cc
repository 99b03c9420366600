#include "server/frontends/grpc/library_logs.h"

#include <google/protobuf/stubs/common.h>

#include <mutex>

#include "server/util/log.h"
#include "wire/text.h"

// Later versions write to abseil's log, which Debian 12's abseil lacks.
#if GOOGLE_PROTOBUF_VERSION < 4022000
#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#else
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#endif

namespace subgate {
namespace {

void WriteLibraryLog(const char* library, std::string_view line) {
  Log(LogLevel::kDebug, library, ": ", wire::Quote(line));
}

#if GOOGLE_PROTOBUF_VERSION < 4022000
void InstallLogHandlers() {
  gpr_set_log_function([](gpr_log_func_args* line) { WriteLibraryLog("gRPC", line->message); });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char*, int, const std::string& line) {
        WriteLibraryLog("protobuf", line);
      });
}
#else
class LibrarySink final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override { WriteLibraryLog("gRPC", entry.text_message()); }
};

void InstallLogHandlers() {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new LibrarySink);
}
#endif

}  // namespace

void CaptureLibraryLogs() {
  static std::once_flag once;
  std::call_once(once, InstallLogHandlers);
}

}  // namespace subgate
