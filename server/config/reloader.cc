#include "server/config/reloader.h"

#include <sys/stat.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/util/log.h"

namespace subgate {
namespace {

constexpr unsigned kPollsPerRetry = 8;

// Returns true for the fields that Gateway::Reload() applies.
bool IsReloadable(const std::string& key) {
  return key.starts_with("tls_") || key == "public_publish" || key == "public_subscribe" ||
         key == "allow_anonymous";
}

}  // namespace

Reloader::Reloader(const Invocation& initial, SettingsReader read_settings)
    : read_settings_(std::move(read_settings)), initial_settings_(initial.settings) {
  UpdateWatchedPaths(initial);
}

void Reloader::UpdateWatchedPaths(const Invocation& invocation) {
  std::vector<std::string> paths = ListSecretFiles(invocation.settings.access);
  if (!invocation.config_path.empty()) paths.push_back(invocation.config_path);
  // Keeping the fingerprint from before the files were read ensures that no later change is missed.
  if (paths == watched_paths_) return;
  watched_paths_ = std::move(paths);
  loaded_fingerprint_ = ComputeFingerprint();
}

std::string Reloader::ComputeFingerprint() const {
  std::string fingerprint;
  for (const std::string& path : watched_paths_) {
    struct stat file = {};
    // A pipe can be read only once.
    if (stat(path.c_str(), &file) == 0 && !S_ISREG(file.st_mode)) continue;
    absl::StrAppend(&fingerprint, file.st_ino, " ", file.st_size, " ", file.st_ctim.tv_sec, ".",
                    file.st_ctim.tv_nsec, "\n");
  }
  return fingerprint;
}

bool Reloader::PollForChanges() {
  const std::string previous = std::exchange(polled_fingerprint_, ComputeFingerprint());
  if (polled_fingerprint_ != previous) return false;
  if (polled_fingerprint_ != loaded_fingerprint_) return true;
  if (last_reload_status_.ok()) return false;
  // A reload may have failed for lack of a file that only the new settings name, and that is
  // therefore not watched.
  ++poll_count_;
  return poll_count_ % kPollsPerRetry == 0;
}

void Reloader::Reload(const SettingsApplier& apply) {
  const std::string previous = std::exchange(loaded_fingerprint_, ComputeFingerprint());
  absl::StatusOr<Invocation> invocation = read_settings_();
  const absl::Status status =
      invocation.ok() ? apply(invocation->settings, invocation->secrets) : invocation.status();
  const bool already_logged = status == last_reload_status_ && loaded_fingerprint_ == previous;
  last_reload_status_ = status;
  if (!status.ok()) {
    if (!already_logged) Log(LogLevel::kError, "keeping the old settings: ", status.message());
    return;
  }
  UpdateWatchedPaths(*invocation);
  WarnAboutRestartOnlyChanges(invocation->settings);
  Log(LogLevel::kInfo, "reloaded the settings");
}

void Reloader::WarnAboutRestartOnlyChanges(Settings& new_settings) {
  const Fields old_fields = BindSchema(initial_settings_).fields;
  const Fields new_fields = BindSchema(new_settings).fields;
  for (size_t i = 0; i < old_fields.size(); ++i) {
    const std::string& key = old_fields[i].key;
    if (IsReloadable(key) || old_fields[i].value.format() == new_fields[i].value.format()) continue;
    Log(LogLevel::kWarning, "the new value of ", key, " requires a restart");
  }
  if (new_settings.bridges != initial_settings_.bridges) {
    Log(LogLevel::kWarning, "the change to bridges requires a restart");
  }
}

}  // namespace subgate
