#include "server/config/settings.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "server/config/backend_factory.h"
#include "server/config/bridge_settings.h"
#include "server/config/memory_defaults.h"
#include "server/config/resource_limits.h"
#include "server/durable/config.h"
#include "server/net/client.h"
#include "server/net/listen_address.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate {
namespace {

constexpr int64_t kMiB = 1 << 20;

template <typename... Parts>
absl::Status MakeSettingsError(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status CheckTcpAddress(const std::string& text) {
  if (ParseTcpAddress(text)) return absl::OkStatus();
  return MakeValueError(text, "HOST:PORT, such as 127.0.0.1:9000, 0.0.0.0:9000 or [::1]:9000");
}

absl::Status CheckGrpcAddress(const std::string& text) {
  if (ParseTcpAddress(text) || ParseUnixSocketPath(text)) return absl::OkStatus();
  return MakeValueError(text, "HOST:PORT or unix:PATH, such as 127.0.0.1:50051 or [::1]:50051");
}

// Follows the XDG base directory specification, which ignores relative paths.
std::string GetDefaultDataDirectory() {
  for (const auto& [variable, suffix] :
       {std::pair("XDG_STATE_HOME", "/subgate"), std::pair("HOME", "/.local/state/subgate")}) {
    const char* const base = std::getenv(variable);
    if (base != nullptr && base[0] == '/') return absl::StrCat(base, suffix);
  }
  return "";
}

// --check-config prints the URL without its credentials.
Value BindProxyUrl(std::string& url) {
  Value value = BindText(url, "URL", [](const std::string& text) {
    return text.empty() ? absl::OkStatus() : http::CheckProxyUrl(text);
  });
  value.format = [&url] {
    return Value::Texts{url.empty() ? "" : http::Url::Parse(url)->FormatOrigin()};
  };
  return value;
}

Fields BindDurableFields(DurableConfig& durable) {
  const auto check_name = [](const std::string& name) { return wire::CheckName("durable", name); };
  const auto check_owner = [](const std::string& name) { return wire::CheckName("owner", name); };
  return {
      {"name", BindText(durable.name, "NAME", check_name)},
      {"subjects", BindRepeated(durable.patterns, "PATTERN", wire::CheckPattern)},
      {"ack_wait", BindDuration(durable.ack_wait)},
      {"max_attempts", BindCount(durable.max_attempts)},
      {"min_backoff", BindDuration(durable.min_backoff, absl::ZeroDuration())},
      {"max_backoff", BindDuration(durable.max_backoff, absl::ZeroDuration())},
      {"max_backlog", BindSize(durable.max_backlog_bytes)},
      {"when_full", BindChoice(durable.drop_oldest, {"refuse", "drop_oldest"})},
      {"retention", BindDuration(durable.retention, absl::ZeroDuration())},
      {"ordered", BindSwitch(durable.ordered)},
      {"owner", BindText(durable.owner, "IDENTITY", check_owner)},
  };
}

absl::Status CheckLastDurable(const std::vector<DurableConfig>& durables) {
  const DurableConfig& durable = durables.back();
  if (durable.name.empty()) return MakeSettingsError("this durable needs a name");
  const std::string name = wire::Quote(durable.name);
  if (durable.patterns.empty()) return MakeSettingsError("the durable ", name, " needs subjects");
  if (std::ranges::count(durables, durable.name, &DurableConfig::name) > 1) {
    return MakeSettingsError("the durable ", name, " is declared twice");
  }
  return absl::OkStatus();
}

Fields BindFollowFields(websub::FollowSpec& follow) {
  // CheckLastFollow() checks them, with errors that omit credentials.
  const auto accept_any = [](const std::string&) { return absl::OkStatus(); };
  return {
      {"url", BindText(follow.url, "URL", accept_any)},
      {"subject", BindText(follow.subject, "SUBJECT", accept_any)},
      {"hub", BindText(follow.hub, "URL", accept_any)},
      {"topic", BindText(follow.topic, "TOPIC", accept_any)},
      {"headers", BindRepeated(follow.headers, "HEADER", accept_any)},
      {"poll", BindSwitch(follow.poll)},
      {"interval", BindDuration(follow.poll_interval)},
  };
}

absl::Status CheckLastFollow(const std::vector<websub::FollowSpec>& follows) {
  const websub::FollowSpec& last = follows.back();
  const auto same = [&](const auto& it) {
    return it.url == last.url && it.subject == last.subject;
  };
  if (std::ranges::count_if(follows, same) > 1)
    return MakeSettingsError("this follow is declared twice");
  return websub::CheckFollowSpec(last);
}

}  // namespace

Settings MakeDefaultSettings() {
  Settings settings;
  settings.grpc.threads = GetUsableCpuCount();
  settings.embedded.data_dir = GetDefaultDataDirectory();
  settings.grpc.max_memory_bytes =
      std::max<size_t>(GetUsableMemoryBytes() / kMiB * kMiB, kMinMemory);
  ClearMemoryDefaults(settings);
  ApplyMemoryDefaults(settings);
  return settings;
}

Schema BindSchema(Settings& settings) {
  BackendOptions& embedded = settings.embedded;
  Limits& limits = settings.limits;
  websub::Options& http_options = settings.websub;
  Fields fields = {
      {"grpc_listen", BindRepeated(settings.grpc.listen, "ADDRESS", CheckGrpcAddress),
       "Where to serve gRPC: HOST:PORT or unix:PATH. May be repeated"},
      {"allow_anonymous", BindSwitch(settings.access.allow_anonymous),
       "Serve gRPC on a non-local address without credentials, if a mesh or a firewall "
       "authenticates callers"},
      {"http_listen", BindText(http_options.listen, "ADDRESS", CheckTcpAddress),
       "Where to serve /hub, /topics and /callbacks"},
      {"public_url", BindText(http_options.public_url, "URL", websub::CheckPublicUrl),
       "The external URL of the HTTP port: by default derived from --http-listen"},
      {"http_idle_timeout", BindDuration(http_options.idle_timeout),
       "How long an idle connection to the HTTP port stays open"},
      {"admin_listen", BindText(settings.admin_listen, "ADDRESS", CheckTcpAddress),
       "Where to serve the status page, /metrics, /healthz and /readyz"},
      {"data_dir", BindPath(embedded.data_dir), "The directory that stores durable subscriptions"},

      {"nats_url", BindNatsUrls(settings.nats.urls),
       "A NATS server, through which several gateways form a cluster. May be repeated"},
      {"nats_credentials", BindPath(settings.nats.credentials_file), "A NATS user's .creds file"},
      {"nats_tls_ca", BindPath(settings.nats.tls_ca),
       "The CA certificates that verify the NATS servers"},
      {"nats_tls_cert", BindPath(settings.nats.tls_cert), "The client certificate chain for NATS"},
      {"nats_tls_key", BindPath(settings.nats.tls_key), "The private key of --nats-tls-cert"},

      {"public_publish",
       BindRepeated(settings.access.public_publish, "PATTERN", wire::CheckPattern),
       "A pattern that anonymous HTTP callers may publish to. May be repeated"},
      {"public_ping",
       BindRepeated(http_options.public_ping_prefixes, "URL", websub::CheckUrlPrefix),
       "A URL prefix whose topics any HTTP caller may ping. May be repeated"},
      {"public_subscribe",
       BindRepeated(settings.access.public_subscribe, "PATTERN", wire::CheckPattern),
       "A pattern that anonymous HTTP callers may subscribe to and read. May be repeated"},
      {"tls_cert", BindPath(settings.access.tls_cert),
       "The server's certificate chain, which enables TLS"},
      {"tls_key", BindPath(settings.access.tls_key), "The private key of --tls-cert"},
      {"tls_client_ca", BindPath(settings.access.tls_client_ca),
       "The CA certificates that verify clients"},
      {"tls_client_auth",
       BindChoice(settings.access.client_certificate_optional, {"required", "optional"}),
       "With --tls-client-ca: whether every client must present a certificate"},

      {"threads", BindCount(settings.grpc.threads, 1, 1024),
       "The maximum number of gRPC threads: by default one for each CPU that the cgroup allows"},
      {"heartbeat", BindDuration(settings.grpc.heartbeat, absl::Milliseconds(10)),
       "How long a subscription is idle before it gets a heartbeat"},
      {"max_stream_age", BindDuration(settings.grpc.max_stream_age, absl::ZeroDuration()),
       "The age at which a subscriber is asked to resubscribe, so that a load balancer can move "
       "it: 0 for never"},
      {"drain_time", BindDuration(settings.drain_time, absl::ZeroDuration()),
       "How long the server may take to stop after SIGTERM"},
      {"log_format", BindChoice(settings.log.format, {"text", "json"}), "The format of log lines"},
      {"log_level", BindChoice(settings.log.level, {"debug", "info", "warning", "error"}),
       "The minimum severity that is logged"},

      {"max_memory", BindSize(settings.grpc.max_memory_bytes, kMinMemory),
       "The memory limit of the process, from which other defaults are derived: by default the "
       "cgroup's limit"},
      {"grpc_window", BindChoice(settings.grpc.window, {"auto", "fixed", "growing"}),
       "The gRPC flow-control window: fixed saves memory, and growing suits high-latency clients"},
      {"memory_budget", BindSize(settings.memory_budget, kMiB),
       "Memory for all messages in transit: by default a quarter"},
      {"store_memory", BindSize(embedded.store_memory_bytes, kMinStoreMemory),
       "Memory for the store's write buffers and caches: by default an eighth, up to 160MiB"},
      {"table_memory", BindSize(embedded.table_bytes, kMiB),
       "Memory for each of subscriptions, durables and pending requests: by default a sixteenth"},
      {"subscriber_buffer", BindSize(embedded.subscriber_buffer_bytes),
       "The buffer size of one live subscriber, past which its publishers are paced"},
      {"max_message_size", BindSize(limits.max_message_bytes, 1024, 1024 * kMiB),
       "The maximum size of a message, headers included"},
      {"max_batch_size", BindSize(limits.max_batch_bytes, 1024, 1024 * kMiB),
       "The maximum size of a batch"},
      {"max_batch_messages", BindCount(limits.max_batch_messages),
       "The maximum number of messages in a batch"},
      {"max_connections", BindCount(settings.grpc.max_connections),
       "The maximum number of gRPC connections: by default one for each 128 KiB of --max-memory"},
      {"max_calls", BindCount(settings.grpc.max_calls),
       "The maximum number of open calls of one gRPC method: by default one for each 64 KiB of "
       "--max-memory"},
      {"max_patterns", BindCount(limits.max_patterns),
       "The maximum number of patterns in a subscription"},
      {"max_pending_requests", BindCount(limits.max_pending_requests),
       "The maximum number of pending requests on a stream"},

      {"duplicate_window", BindDuration(embedded.duplicate_window),
       "How long a subject and id count as a duplicate"},
      {"max_duplicate_ids", BindCount(embedded.max_duplicate_ids),
       "The maximum number of ids kept for deduplication: by default derived from --max-memory"},
      {"max_backlog", BindSize(embedded.max_backlog_bytes),
       "The maximum total backlog of all durable subscriptions"},

      {"websub_allow_network",
       BindRepeated(http_options.allowed_networks, "CIDR", websub::CheckNetwork),
       "A private network that outbound requests may connect to. May be repeated"},
      {"websub_deny_network",
       BindRepeated(http_options.denied_networks, "CIDR", websub::CheckNetwork),
       "A network that outbound requests must not connect to, even if it is public or allowed. May "
       "be repeated"},
      {"websub_proxy", BindProxyUrl(http_options.proxy_url),
       "An HTTP proxy for all outbound requests"},
      {"websub_ca_file", BindPath(http_options.ca_file),
       "CA certificates to trust for outbound HTTPS, in addition to the system's"},
      {"websub_timeout", BindDuration(http_options.timeout), "The timeout of an outbound request"},
      {"websub_signature",
       BindChoice(http_options.signature, {"sha1", "sha256", "sha384", "sha512"}),
       "The digest of X-Hub-Signature"},
      {"websub_secret_overlap", BindDuration(http_options.secret_overlap, absl::ZeroDuration()),
       "How long deliveries are also signed with a replaced secret"},
      {"websub_max_lease", BindDuration(http_options.max_lease, absl::Seconds(1)),
       "The maximum and default lease that the hub grants"},
      {"websub_lease_grace", BindDuration(http_options.lease_grace, absl::ZeroDuration()),
       "How long a backlog is kept after its lease expires"},
      {"websub_min_backoff", BindDuration(http_options.min_backoff),
       "The retry delay after the first failed request"},
      {"websub_max_backoff", BindDuration(http_options.max_backoff), "The maximum retry delay"},
      {"websub_max_backlog", BindSize(http_options.max_backlog_bytes),
       "The maximum backlog of a new callback"},
      {"websub_total_backlog", BindSize(embedded.max_callback_backlog_bytes),
       "The maximum total backlog of all callbacks"},
      {"websub_max_callbacks", BindCount(http_options.max_callbacks),
       "The maximum number of subscribers and webhooks"},
      {"websub_max_verifications", BindCount(http_options.max_verifications),
       "The maximum number of pending verifications"},
  };
  return {.fields = std::move(fields),
          .lists = {BindList("durables", settings.durables, BindDurableFields, CheckLastDurable),
                    BindList("follow", http_options.follows, BindFollowFields, CheckLastFollow),
                    BindIdentityList(settings.access), BindBridgeList(settings.bridges)}};
}

absl::Status CheckSettings(const Settings& settings) {
  if (settings.grpc.listen.empty()) return MakeSettingsError("--grpc-listen needs an address");
  for (const std::string& address : settings.grpc.listen) {
    if (!settings.access.allow_anonymous && settings.access.identities.empty() &&
        !IsLocalAddress(address)) {
      return MakeSettingsError(
          "--grpc-listen ", wire::Quote(address),
          " would let anyone on the network publish, subscribe and delete durables. "
          "Listen on a loopback address or a Unix socket, list identities in the file of "
          "--config, or pass --allow-anonymous if a mesh or a firewall authenticates callers");
    }
  }
  if (absl::Status status = CheckNatsSettings(settings.nats); !status.ok()) return status;
  if (settings.embedded.data_dir.empty() && settings.nats.urls.empty()) {
    return MakeSettingsError("neither XDG_STATE_HOME nor HOME names a directory; pass --data-dir");
  }
  const auto format_size = [](size_t bytes) { return FormatSize(static_cast<int64_t>(bytes)); };
  const Limits& limits = settings.limits;
  if (limits.max_message_bytes > limits.max_batch_bytes) {
    return MakeSettingsError("a message of --max-message-size ",
                             format_size(limits.max_message_bytes),
                             " does not fit in --max-batch-size ",
                             format_size(limits.max_batch_bytes), "; raise --max-batch-size too");
  }
  if (limits.max_batch_bytes > settings.memory_budget) {
    return MakeSettingsError("a batch of --max-batch-size ", format_size(limits.max_batch_bytes),
                             " does not fit in --memory-budget ",
                             format_size(settings.memory_budget), "; change one of them");
  }
  if (const size_t total_bytes = settings.memory_budget + settings.embedded.store_memory_bytes;
      total_bytes > settings.grpc.max_memory_bytes / 4 * 3) {
    return MakeSettingsError("--memory-budget and --store-memory add up to ",
                             format_size(total_bytes),
                             ", which is over three quarters of --max-memory ",
                             format_size(settings.grpc.max_memory_bytes), "; change one of them");
  }
  for (const bridges::Options& bridge : settings.bridges) {
    const auto has_name = [&](const auto& entry) { return entry.identity.name == bridge.identity; };
    if (!bridge.identity.empty() && std::ranges::none_of(settings.access.identities, has_name)) {
      return MakeSettingsError("the bridge ", wire::Quote(bridge.GetName()), " has the identity ",
                               wire::Quote(bridge.identity), ", which is not among the identities");
    }
  }
  for (const DurableConfig& declared : settings.durables) {
    if (const absl::Status status = durable::CheckConfig(declared, limits); !status.ok()) {
      return MakeSettingsError("the durable ", wire::Quote(declared.name), ": ", status.message());
    }
  }
  return absl::OkStatus();
}

}  // namespace subgate
