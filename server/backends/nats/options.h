// The options of the NATS backend.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "server/broker/backend_options.h"

namespace subgate::nats {

struct ConnectionOptions {
  // In the syntax of Url::Parse(). They may contain credentials, so never log them.
  std::vector<std::string> urls = {};
  // File paths. Each connect reads the files again, so they can be replaced at run time.
  std::string credentials_file = {};
  std::string tls_ca = {};
  std::string tls_cert = {};
  std::string tls_key = {};
};

struct Options {
  ConnectionOptions connection = {};
  BackendOptions backend = {};
  // Runs on the gateway that recreates the store's missing stream. It must not block.
  std::function<void()> store_lost = [] {};
};

}  // namespace subgate::nats
