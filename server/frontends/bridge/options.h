// The settings of a bridge, and their validation. docs/bridges.md describes the fields.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace subgate::bridges {

// kIn is from the remote server to the gateway.
enum class Direction : uint8_t { kBoth, kIn, kOut };

struct Route {
  bool is_inbound() const { return direction != Direction::kOut; }
  bool is_outbound() const { return direction != Direction::kIn; }

  std::string subject = {};
  Direction direction = Direction::kBoth;

  // Redis only.
  std::string channel = {};
  std::string separator = {};
  bool deduplicate = false;
  std::string id_field = {};

  // Kafka only.
  std::string topic = {};
  std::string group = {};
  bool from_earliest = false;
  bool subject_from_key = false;
  std::string durable = {};

  bool operator==(const Route&) const = default;
};

struct Options {
  bool is_kafka() const { return !kafka.empty(); }
  std::string GetName() const {
    if (!name.empty()) return name;
    return is_kafka() ? "kafka" : "redis";
  }
  // Returns the Redis URL or the Kafka addresses, without credentials.
  std::string GetServerAddress() const;
  // Returns the name of the durable subscription that feeds an outbound Kafka route.
  std::string GetDurableName(const Route& route) const {
    return route.durable.empty() ? GetName() + "-" + route.topic : route.durable;
  }

  std::string name = {};
  std::string redis = {};  // A URL.
  std::string kafka = {};  // Comma-separated HOST:PORT addresses.
  std::string identity = {};
  std::string username = {};
  std::string password_file = {};
  std::string password_env = {};
  std::string sasl_mechanism = {};
  bool tls = false;
  std::string tls_ca = {};
  std::string tls_cert = {};
  std::string tls_key = {};
  std::vector<std::string> properties = {};  // Each is NAME=VALUE.
  std::vector<Route> routes = {};

  bool operator==(const Options&) const = default;
};

// Returns a bridge's password, which is empty if it has none. Called for each new connection.
using PasswordReader = std::function<absl::StatusOr<std::string>(const Options&)>;

struct RedisUrl {
  // The error does not quote `text`, which may contain a password.
  static absl::StatusOr<RedisUrl> Parse(const std::string& text);

  bool tls = false;
  std::string host;
  uint16_t port = 0;
  std::string username;
  std::string password;
  std::string redacted;  // The URL without the username and the password.
};

// Validate the last element, including conflicts with earlier ones. They do not read files.
absl::Status CheckLastRoute(const std::vector<Route>& routes);
absl::Status CheckLastBridge(const std::vector<Options>& bridges);

}  // namespace subgate::bridges
