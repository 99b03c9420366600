// Reloads the settings when the settings file, or a file that it names, changes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/config/command_line.h"

namespace subgate {

// It polls instead of using inotify, so it also notices when Kubernetes replaces the symbolic links
// of a mounted Secret. Not thread-safe.
class Reloader {
 public:
  using SettingsReader = std::function<absl::StatusOr<Invocation>()>;
  using SettingsApplier = std::function<absl::Status(const Settings&, const Secrets&)>;

  // How often to call PollForChanges().
  static constexpr absl::Duration kPollInterval = absl::Milliseconds(250);

  Reloader(const Invocation& initial, SettingsReader read_settings);

  // Returns true if Reload() should be called. A change counts only after the files have stayed the
  // same for one interval, because a partially written file may be valid.
  bool PollForChanges();
  // Reads the settings, passes them to `apply` if they are valid, and logs the outcome.
  void Reload(const SettingsApplier& apply);

 private:
  void UpdateWatchedPaths(const Invocation& invocation);
  // Returns a string that changes when one of `watched_paths_` does.
  std::string ComputeFingerprint() const;
  void WarnAboutRestartOnlyChanges(Settings& new_settings);

  const SettingsReader read_settings_;
  Settings initial_settings_;
  std::vector<std::string> watched_paths_;
  std::string loaded_fingerprint_;
  std::string polled_fingerprint_;
  absl::Status last_reload_status_;
  unsigned poll_count_ = 0;
};

}  // namespace subgate
