#include "server/broker/duplicate_window.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>

namespace subgate {
namespace {

using Lookup = DuplicateWindow::Lookup;

Fingerprint MakeId(size_t number) { return ComputeFingerprint("a", std::to_string(number)); }

TEST(Fingerprint, IsTheStoredFormat) {
  // printf 'orders 42' | sha256sum
  const Fingerprint id = ComputeFingerprint("orders", "42");
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(id.data()), sizeof id),
            "\xb9\x0c\x13\x5a\x4d\x1d\x44\x9c\xa9\xbc\x25\xca\xc9\xc5\x5f\xa9");
}

TEST(DuplicateWindow, AgreesWithAPlainList) {
  struct Known {
    Fingerprint id;
    Lookup lookup;
    absl::Time added;
  };
  constexpr size_t kCapacity = 1500;
  constexpr absl::Duration kLifetime = absl::Seconds(400);
  DuplicateWindow window(kLifetime, kCapacity);
  std::deque<Known> model;
  std::mt19937 random(1);
  absl::Time now = absl::UnixEpoch();
  const auto find = [&](const Fingerprint& id) { return std::ranges::find(model, id, &Known::id); };

  for (int round = 0; round < 600; ++round) {
    now += absl::Seconds(random() % 100 == 0 ? 350 : 1);
    window.Expire(now);
    while (model.size() > kCapacity || (!model.empty() && now - model.front().added >= kLifetime)) {
      model.pop_front();
    }
    std::vector<Fingerprint> ids(random() % 60);
    for (Fingerprint& id : ids) id = MakeId(random() % 4000);
    const std::vector<Lookup> lookups = window.FindAll(ids);
    ASSERT_EQ(window.size(), model.size());

    std::vector<Known> added;
    for (size_t i = 0; i < ids.size(); ++i) {
      const auto known = find(ids[i]);
      const bool repeat = std::count(ids.data(), &ids[i], ids[i]) > 0;
      const Lookup otherwise = repeat ? Lookup::kEarlierInBatch : Lookup::kAbsent;
      ASSERT_EQ(lookups[i], known != model.end() ? known->lookup : otherwise) << "round " << round;
      if (lookups[i] != Lookup::kAbsent) continue;
      added.push_back({ids[i], random() % 2 == 0 ? Lookup::kStored : Lookup::kLive, now});
    }
    for (const Known& known : added) {
      window.Add(known.id, known.lookup == Lookup::kStored, now);
      model.push_back(known);
    }
    if (!added.empty() && random() % 4 == 0) {
      window.Remove(added.front().id);
      find(added.front().id)->id = {};
    }
  }
}

TEST(DuplicateWindow, HasAShorterLifetimeWhileFull) {
  DuplicateWindow window(absl::Minutes(2), 10);
  absl::Time now = absl::UnixEpoch();
  EXPECT_EQ(window.GetEffectiveLifetime(now), absl::Minutes(2));
  for (size_t i = 0; i < 30; ++i) {
    now += absl::Seconds(1);
    window.Add(MakeId(i), false, now);
  }
  window.Expire(now);
  EXPECT_EQ(window.GetEffectiveLifetime(now), absl::Seconds(9));
}

}  // namespace
}  // namespace subgate
