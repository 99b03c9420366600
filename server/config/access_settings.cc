#include "server/config/access_settings.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/config/text_file.h"
#include "wire/error.h"
#include "wire/subject.h"
#include "wire/text.h"

namespace subgate {
namespace {

using wire::Quote;

constexpr size_t kMinTokenSize = 16;
constexpr size_t kMaxTokenSize = 4096;

absl::Status CheckVisibleName(const std::string& text) {
  return !text.empty() && wire::IsVisible(text)
             ? absl::OkStatus()
             : MakeValueError(text, "a name without white space");
}

Value BindExpiry(absl::Time& variable) {
  const auto parse = [&variable](const std::string& text) {
    for (const char* format : {absl::RFC3339_full, "%Y-%m-%d"}) {
      if (absl::ParseTime(format, text, &variable, nullptr)) return absl::OkStatus();
    }
    return MakeValueError(text, "a date or a time, such as 2030-01-31 or 2030-01-31T18:00:00Z");
  };
  return MakeSingleValue("TIME", parse, [&variable] {
    return absl::FormatTime(absl::RFC3339_full, variable, absl::UTCTimeZone());
  });
}

Fields BindIdentityFields(IdentitySettings& settings) {
  Identity& identity = settings.identity;
  const auto check_name = [](const std::string& name) { return wire::CheckName("identity", name); };
  const auto check_variable = [](const std::string& name) {
    return name.empty() ? absl::OkStatus() : CheckVisibleName(name);
  };
  const auto bind_patterns = [](std::vector<std::string>& variable) {
    return BindRepeated(variable, "PATTERN", wire::CheckPattern);
  };
  return {
      {"name", BindText(identity.name, "NAME", check_name)},
      {"token_file", BindPath(settings.token_file)},
      {"token_env", BindText(settings.token_env, "NAME", check_variable)},
      {"certificate", BindRepeated(identity.certificate_names, "NAME", CheckVisibleName)},
      {"expires", BindExpiry(identity.expires)},
      {"publish", bind_patterns(identity.publish.allow)},
      {"publish_deny", bind_patterns(identity.publish.deny)},
      {"subscribe", bind_patterns(identity.subscribe.allow)},
      {"subscribe_deny", bind_patterns(identity.subscribe.deny)},
      {"admin", BindSwitch(identity.admin)},
      {"max_subscriptions", BindCount(identity.max_subscriptions, 0)},
      {"max_durables", BindCount(identity.max_durables, 0)},
      {"max_pending_requests", BindCount(identity.max_pending_requests, 0)},
      {"max_publish_rate", BindCount(identity.max_publish_rate)},
  };
}

absl::Status CheckLastIdentity(const std::vector<IdentitySettings>& identities) {
  const auto& [identity, token_file, token_env] = identities.back();
  if (identity.name.empty()) return absl::InvalidArgumentError("this identity needs a name");
  if (token_file.empty() && token_env.empty() && identity.certificate_names.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the identity ", Quote(identity.name),
                     " needs a token_file, a token_env or a certificate"));
  }
  return absl::OkStatus();
}

// `text` has one token per line, so that an old and a new token can be valid during a rotation.
absl::Status AddTokens(const std::string& text, const std::string& source,
                       std::vector<std::string>& tokens) {
  const size_t old_token_count = tokens.size();
  for (absl::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    line = absl::StripAsciiWhitespace(line);
    if (line.size() < kMinTokenSize || line.size() > kMaxTokenSize ||
        !std::ranges::all_of(line, absl::ascii_isgraph)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "each line of ", source, " must be a token of ", kMinTokenSize, " to ", kMaxTokenSize,
          " visible ASCII characters; `openssl rand -hex 24` generates one"));
    }
    tokens.emplace_back(line);
  }
  return tokens.size() > old_token_count
             ? absl::OkStatus()
             : absl::InvalidArgumentError(source + " contains no token");
}

absl::StatusOr<Identity> LoadIdentity(const IdentitySettings& settings,
                                      bool verifies_certificates) {
  Identity identity = settings.identity;
  absl::Status status;
  if (!identity.certificate_names.empty() && !verifies_certificates) {
    status = absl::InvalidArgumentError("its certificate setting requires --tls-client-ca");
  }
  if (!settings.token_file.empty()) {
    const absl::StatusOr<std::string> text = ReadTextFile(settings.token_file);
    status.Update(text.ok() ? AddTokens(*text, Quote(settings.token_file), identity.tokens)
                            : text.status());
  }
  if (!settings.token_env.empty()) {
    const char* const text = std::getenv(settings.token_env.c_str());
    status.Update(AddTokens(text == nullptr ? "" : text,
                            "the variable " + Quote(settings.token_env), identity.tokens));
  }
  if (status.ok()) return identity;
  return wire::WithPrefix("the identity " + Quote(identity.name) + ": ", status);
}

absl::Status CheckCredentialsAreUnique(const std::vector<Identity>& identities) {
  std::map<std::pair<std::string, std::string>, const Identity*> owners;
  absl::Status status;
  for (const Identity& identity : identities) {
    const auto register_credential = [&](const std::string& kind, const std::string& value) {
      const Identity* const owner = owners.try_emplace({kind, value}, &identity).first->second;
      if (owner == &identity) return;
      status.Update(
          absl::InvalidArgumentError(absl::StrCat("the identities ", Quote(owner->name), " and ",
                                                  Quote(identity.name), " have the same ", kind)));
    };
    register_credential("name", identity.name);
    for (const std::string& token : identity.tokens) register_credential("token", token);
    for (const std::string& name : identity.certificate_names)
      register_credential("certificate", name);
  }
  return status;
}

absl::StatusOr<std::shared_ptr<const TlsMaterial>> LoadTlsMaterial(const AccessSettings& settings) {
  if (settings.tls_cert.empty() && settings.tls_key.empty() && settings.tls_client_ca.empty()) {
    return nullptr;
  }
  if (settings.tls_cert.empty() || settings.tls_key.empty()) {
    return absl::InvalidArgumentError("TLS needs both --tls-cert and --tls-key");
  }
  TlsFiles files;
  for (const auto& [flag, path, text] :
       {std::tuple("--tls-cert: ", &settings.tls_cert, &files.chain),
        std::tuple("--tls-key: ", &settings.tls_key, &files.key),
        std::tuple("--tls-client-ca: ", &settings.tls_client_ca, &files.client_ca)}) {
    if (path->empty()) continue;
    const absl::StatusOr<std::string> contents = ReadTextFile(*path);
    if (!contents.ok()) return wire::WithPrefix(flag, contents.status());
    if (contents->empty()) return absl::InvalidArgumentError(flag + Quote(*path) + " is empty");
    *text = *contents;
  }
  return TlsMaterial::Create(std::move(files), !settings.client_certificate_optional);
}

}  // namespace

List BindIdentityList(AccessSettings& settings) {
  return BindList("identities", settings.identities, BindIdentityFields, CheckLastIdentity);
}

absl::StatusOr<Secrets> ReadSecrets(const AccessSettings& settings) {
  absl::StatusOr<std::shared_ptr<const TlsMaterial>> tls = LoadTlsMaterial(settings);
  if (!tls.ok()) return tls.status();
  Secrets secrets = {.identities = {}, .tls = *std::move(tls)};
  for (const IdentitySettings& entry : settings.identities) {
    absl::StatusOr<Identity> identity = LoadIdentity(entry, !settings.tls_client_ca.empty());
    if (!identity.ok()) return identity.status();
    secrets.identities.push_back(*std::move(identity));
  }
  if (absl::Status status = CheckCredentialsAreUnique(secrets.identities); !status.ok())
    return status;
  return secrets;
}

std::vector<std::string> ListSecretFiles(const AccessSettings& settings) {
  std::vector<std::string> paths = {settings.tls_cert, settings.tls_key, settings.tls_client_ca};
  for (const IdentitySettings& entry : settings.identities) paths.push_back(entry.token_file);
  std::erase(paths, "");
  return paths;
}

}  // namespace subgate
