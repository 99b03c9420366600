// Redirects the logs of gRPC and protobuf.
#pragma once

namespace subgate {

// Writes their log lines to the server's log at debug level, because clients can trigger them at
// any rate.
void CaptureLibraryLogs();

}  // namespace subgate
