// The settings file. One that is accepted must read back from what --check-config prints.
// The files and addresses that it names are not opened.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "server/config/settings.h"
#include "server/config/settings_file.h"
#include "tests/fuzz/entry.h"
#include "wire/text.h"

namespace subgate {
namespace {

// What --check-config would print.
absl::StatusOr<std::string> Check(std::string_view text) {
  static const int kFile = memfd_create("settings", 0);
  static const Settings kDefaults = MakeDefaultSettings();
  EXPECT_EQ(ftruncate(kFile, 0), 0);
  EXPECT_EQ(pwrite(kFile, text.data(), text.size(), 0), std::ssize(text));
  Settings settings = kDefaults;
  const Schema schema = BindSchema(settings);
  absl::Status status = ReadSettingsFile("/proc/self/fd/" + std::to_string(kFile), schema);
  if (status.ok()) status = CheckSettings(settings);
  if (!status.ok()) return status;
  return FormatSettingsFile(schema);
}

}  // namespace

void Fuzz(std::string_view input) {
  const absl::StatusOr<std::string> shown = Check(input);
  if (shown.ok()) {
    const absl::Status again = Check(*shown).status();
    ASSERT_TRUE(again.ok()) << again << "\n" << *shown;
  } else {
    // A reload writes it to the log.
    const std::string_view error = wire::ToStd(shown.status().message());
    ASSERT_TRUE(wire::IsUtf8(error) && std::ranges::none_of(error, absl::ascii_iscntrl)) << error;
  }
}

}  // namespace subgate
