#include "server/backends/nats/server_pool.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"
#include "server/util/random.h"

namespace subgate::nats {

absl::StatusOr<ServerPool> ServerPool::Create(const ConnectionOptions& options) {
  if (options.urls.empty()) return absl::InvalidArgumentError("no NATS server URL is configured");
  ServerPool pool(options);
  for (const std::string& text : options.urls) {
    absl::StatusOr<Url> url = Url::Parse(text);
    if (!url.ok()) return url.status();
    pool.configured_urls_.push_back(*std::move(url));
  }
  return pool;
}

absl::StatusOr<std::unique_ptr<ServerConnection>> ServerPool::Connect(
    const ServerConnection::Options& options, bool exclude_previous,
    const std::function<bool()>& is_cancelled) {
  std::vector<Url> urls = configured_urls_;
  for (const Url& url : discovered_urls_) {
    if (!std::ranges::contains(urls, url.address, &Url::address)) urls.push_back(url);
  }
  // Discovered addresses may be unreachable from this gateway, so the configured ones come first.
  std::mt19937_64 random(GenerateSecureRandom());
  const auto first_discovered = urls.begin() + std::ssize(configured_urls_);
  std::shuffle(urls.begin(), first_discovered, random);
  std::shuffle(first_discovered, urls.end(), random);
  const auto previous = std::ranges::stable_partition(
      urls, [this](const Url& url) { return url.address != previous_address_; });
  if (exclude_previous) urls.erase(previous.begin(), previous.end());

  absl::Status error = absl::UnavailableError("no other NATS server is known");
  for (const Url& url : urls) {
    if (is_cancelled()) break;
    absl::StatusOr<std::unique_ptr<ServerConnection>> connection =
        ServerConnection::Connect(url, connection_options_, options);
    if (connection.ok()) {
      previous_address_ = url.address;
      return connection;
    }
    if (absl::IsFailedPrecondition(error)) continue;
    const absl::Status& cause = connection.status();
    error = {cause.code(),
             absl::StrCat("cannot use NATS at ", url.Origin(), ": ", cause.message())};
  }
  return error;
}

void ServerPool::UpdateDiscoveredServers(const ServerConnection& connection) {
  discovered_urls_.clear();
  for (std::string& address : connection.GetDiscoveredServers()) {
    // The servers of a cluster share their credentials and their certificate's host name.
    Url& url = discovered_urls_.emplace_back(connection.url());
    url.address = std::move(address);
  }
}

}  // namespace subgate::nats
