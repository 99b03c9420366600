// Asynchronous access to the records under one key prefix of the MetadataStore. On a NATS cluster,
// it also reports the changes that other gateways make to them.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/frontends/http/context.h"

namespace subgate::websub {

// Used only on the event loop, where its listener and completion callbacks run too.
class RecordStore {
 public:
  using Records = std::map<std::string, std::string>;  // URL-encoded forms, by id.
  // Receives the stored record, or nullopt if there is none, when it differs from the one that this
  // gateway last wrote or reported.
  using ChangeListener =
      std::function<void(const std::string& id, const std::optional<std::string>& record)>;
  // Optional functions that run on the worker thread as part of a write. An error ends the write.
  struct WriteHooks {
    std::function<absl::Status()> before;
    std::function<absl::Status()> after;
    // Makes a deletion conditional on the stored record.
    std::function<bool(std::string_view record)> should_delete;
  };

  // Returns the records under `prefix`. It blocks.
  static absl::StatusOr<Records> Load(MetadataStore& store, const std::string& prefix);

  // `loaded_records` is the result of Load().
  RecordStore(Context& context, std::string prefix, const Records& loaded_records,
              ChangeListener listener);

  // Returns true if other gateways can change the records.
  bool is_shared() const { return context_.broker.metadata_store().shared(); }

  // Stores `record`, or deletes it if it is nullopt. Writes of one id are applied in order. `done`
  // may be empty.
  void Write(const std::string& id, std::optional<std::string> record, StatusCallback done,
             WriteHooks hooks = {});

  // These read one record or all of them again, report the changes to the listener, and then call
  // `done`, which may be empty. If the store is not shared, they call it inline. `changed` is also
  // true if the read failed.
  void Refresh(const std::string& id, std::function<void(bool changed)> done);
  void RefreshAll(StatusCallback done);

 private:
  // Returns true if it called the listener.
  bool ApplyReadResult(const std::string& id, const std::optional<std::string>& record);
  void StartListing();
  void HandleListing(const absl::StatusOr<Records>& listing,
                     const std::vector<StatusCallback>& waiters);
  void ScheduleRetry();

  Context& context_;
  const std::string prefix_;
  const ChangeListener listener_;
  Records known_records_;                            // Empty unless the store is shared.
  std::map<std::string, int> pending_write_counts_;  // By id.
  bool is_listing_ = false;
  std::vector<StatusCallback> next_listing_waiters_;
  OneShotTimer retry_timer_;
  WeakCallbackFactory weak_factory_;
  ScopedHandle watch_;
};

}  // namespace subgate::websub
