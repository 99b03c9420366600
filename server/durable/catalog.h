// The durables of one engine, indexed by name and by the token in their ack ids. It also keeps the
// SubjectIndex current.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/broker/backend_options.h"
#include "server/durable/durable.h"
#include "server/durable/subject_index.h"

namespace subgate::durable {

// The methods that modify a durable also call its Update().
class Catalog {
 public:
  using DurablesByName = std::map<std::string_view, DurablePtr>;

  Catalog(const BackendOptions& options, const DurableDependencies& dependencies,
          SubjectIndex& subject_index)
      : options_(options), dependencies_(dependencies), subject_index_(subject_index) {}

  const DurablesByName& durables() const SUBGATE_ENGINE_LOCKED { return durables_by_name_; }
  // Returns DURABLE_NOT_FOUND, or PERMISSION_DENIED if the durable lacks the required owner.
  absl::StatusOr<DurablePtr> GetDurable(DurableRef durable) const SUBGATE_ENGINE_LOCKED;
  // Returns null if no durable has `token`.
  Durable* FindByToken(uint32_t token) const SUBGATE_ENGINE_LOCKED;
  size_t CountOwnedBy(const std::string& owner) const SUBGATE_ENGINE_LOCKED;

  // The id of the next new durable. Ids are never reused, so the storage persists this.
  uint32_t next_id() const SUBGATE_ENGINE_LOCKED { return next_id_; }
  void set_next_id(uint32_t id) SUBGATE_ENGINE_LOCKED { next_id_ = id; }

  // Instantiates a stored durable, and adds it unless it is deleted.
  DurablePtr LoadDurable(uint32_t id, SettingsRow settings,
                         const CountsRow& counts) SUBGATE_ENGINE_LOCKED;
  // `config` must be valid, and its name unused.
  absl::StatusOr<DurablePtr> CreateDurable(const DurableConfig& config) SUBGATE_ENGINE_LOCKED;
  // `config` must be valid. A different owner ends the consumers.
  absl::Status UpdateConfig(const DurablePtr& durable, DurableConfig config) SUBGATE_ENGINE_LOCKED;
  // Invalidates all of the durable's ack ids.
  void RenewToken(Durable& durable) SUBGATE_ENGINE_LOCKED;
  // Ends its consumers. The storage must then remove its rows.
  void DeleteDurable(const DurablePtr& durable) SUBGATE_ENGINE_LOCKED;

 private:
  void AddToIndexes(const DurablePtr& durable) SUBGATE_ENGINE_LOCKED;
  absl::Status CheckMemoryLimit(const std::vector<std::string>& old_patterns,
                                const std::vector<std::string>& new_patterns) const
      SUBGATE_ENGINE_LOCKED;
  void ReplacePatterns(const DurablePtr& durable, const std::vector<std::string>& old_patterns,
                       const std::vector<std::string>& new_patterns) SUBGATE_ENGINE_LOCKED;
  void DecrementOwnedCount(const std::string& owner) SUBGATE_ENGINE_LOCKED;
  void UpdateDurable(Durable& durable) SUBGATE_ENGINE_LOCKED;

  const BackendOptions& options_;
  const DurableDependencies dependencies_;
  SubjectIndex& subject_index_;
  size_t memory_bytes_ SUBGATE_ENGINE_GUARDED = 0;  // Of the durables and their patterns.
  uint32_t next_id_ SUBGATE_ENGINE_GUARDED = 1;
  DurablesByName durables_by_name_ SUBGATE_ENGINE_GUARDED;  // Each key points into its value.
  absl::flat_hash_map<uint32_t, Durable*> durables_by_token_ SUBGATE_ENGINE_GUARDED;
  absl::flat_hash_map<std::string, size_t> counts_by_owner_ SUBGATE_ENGINE_GUARDED;
};

absl::Status MakeDurableNotFoundError(std::string_view name);

}  // namespace subgate::durable
