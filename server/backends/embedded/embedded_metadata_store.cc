#include "server/backends/embedded/embedded_metadata_store.h"

#include <string>

#include "server/backends/embedded/rows.h"

namespace subgate::embedded {
namespace {

constexpr char kMetadataKeyPrefix = static_cast<char>(RowKind::kMetadata);

std::string EncodeMetadataKey(std::string_view key) {
  return kMetadataKeyPrefix + std::string(key);
}

class EmbeddedMetadataStore final : public MetadataStore {
 public:
  explicit EmbeddedMetadataStore(EmbeddedStorage& storage)
      : queue_(storage.queue()), database_(storage.database()) {}

  absl::Status Put(std::string_view key, std::string_view value) override {
    return queue_.RunSingleStep([&] {
      database_.Put(ColumnFamily::kIndex, EncodeMetadataKey(key), value);
      return absl::OkStatus();
    });
  }

  absl::Status Delete(std::string_view key) override {
    return queue_.RunSingleStep([&] {
      database_.Delete(ColumnFamily::kIndex, EncodeMetadataKey(key));
      return absl::OkStatus();
    });
  }

  absl::StatusOr<std::optional<std::string>> Get(std::string_view key) override {
    std::string value;
    absl::StatusOr<bool> found;
    SUBGATE_RETURN_IF_ERROR(queue_.RunSingleStep([&] {
      found = database_.Get(ColumnFamily::kIndex, EncodeMetadataKey(key), value);
      return found.status();
    }));
    return *found ? std::optional(std::move(value)) : std::nullopt;
  }

  absl::StatusOr<std::vector<std::pair<std::string, std::string>>> List(
      std::string_view prefix) override {
    std::vector<std::pair<std::string, std::string>> entries;
    const std::string begin_key = EncodeMetadataKey(prefix);
    const std::string end_key(1, kMetadataKeyPrefix + 1);
    const auto append_entry = [&](std::string_view key, std::string_view value) {
      if (!key.starts_with(begin_key)) return false;
      entries.emplace_back(key.substr(1), value);
      return true;
    };
    SUBGATE_RETURN_IF_ERROR(queue_.RunSingleStep(
        [&] { return database_.Scan(ColumnFamily::kIndex, begin_key, end_key, append_entry); }));
    return entries;
  }

  // No other gateway uses this store, so there is nothing to watch and every lease is free.
  bool shared() const override { return false; }
  ScopedHandle Watch(std::string_view, std::function<void(std::string_view)>) override {
    return {};
  }
  absl::StatusOr<bool> AcquireLease(std::string_view) override { return true; }

 private:
  WorkQueue& queue_;
  Database& database_;
};

}  // namespace

std::unique_ptr<MetadataStore> NewEmbeddedMetadataStore(EmbeddedStorage& storage) {
  return std::make_unique<EmbeddedMetadataStore>(storage);
}

}  // namespace subgate::embedded
