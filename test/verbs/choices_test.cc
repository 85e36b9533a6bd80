// What src/verbs decides without a device.
#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "mlx5/timers.h"
#include "verbs/gid.h"
#include "verbs/retry.h"

namespace belfry::verbs {
namespace {

TEST(Retry, TimeoutsTakeTheNearestCode) {
  for (uint8_t code = 0; code < 32; ++code) {
    EXPECT_EQ(encode_timeout(mlx5::timeout_seconds(code)), code);
  }
  EXPECT_DOUBLE_EQ(mlx5::timeout_seconds(14), 0.067108864);
  EXPECT_EQ(encode_timeout(1.0), 18);
  EXPECT_EQ(encode_timeout(1e-9), 1) << "code 0 would wait for ever";
}

TEST(Retry, RnrTimersFollowTheSpecificationsTable) {
  for (uint8_t code = 0; code < 32; ++code) {
    EXPECT_EQ(encode_rnr_timer(mlx5::rnr_timer_seconds(code)), code);
  }
  for (const auto& [code, milliseconds] :
       {std::pair{0, 655.36}, {1, 0.01}, {2, 0.02}, {3, 0.03}, {12, 0.64}, {31, 491.52}}) {
    EXPECT_NEAR(mlx5::rnr_timer_seconds(code) * 1e3, milliseconds, 1e-9);
  }
  EXPECT_EQ(encode_rnr_timer(1e-3), 13);
  EXPECT_EQ(encode_rnr_timer(100), 0);
}

GidEntry entry(unsigned index, const char* address, GidType type) {
  GidEntry result{.index = index, .type = type};
  EXPECT_EQ(inet_pton(AF_INET6, address, result.gid.data()), 1);
  return result;
}

std::vector<GidEntry> worst_to_best() {
  return {entry(0, "fe80::1", GidType::kRoceV1), entry(2, "::ffff:192.0.2.1", GidType::kRoceV1),
          entry(3, "::ffff:169.254.0.1", GidType::kRoceV2), entry(5, "2001:db8::1", GidType::kRoceV2),
          entry(7, "::ffff:192.0.2.1", GidType::kRoceV2)};
}

bool any(const GidEntry& /*entry*/) { return true; }
bool none(const GidEntry& /*entry*/) { return false; }

TEST(ChooseGid, TakesTheMostRoutableInAnyOrder) {
  for (std::vector<GidEntry> table = worst_to_best(); !table.empty(); table.pop_back()) {
    std::vector<GidEntry> shuffled = table;
    do {
      EXPECT_EQ(choose_gid(shuffled, std::nullopt, any).entry.index, table.back().index);
    } while (std::ranges::next_permutation(shuffled, {}, &GidEntry::index).found);
  }
}

TEST(ChooseGid, PassesOverTheEntriesOfOtherNamespaces) {
  std::vector<GidEntry> table = worst_to_best();
  table.push_back(entry(9, "::ffff:192.0.2.9", GidType::kRoceV2));
  EXPECT_EQ(choose_gid(table, std::nullopt, any).entry.index, 7);
  EXPECT_EQ(choose_gid(table, std::nullopt, [](const GidEntry& ours) { return ours.index != 7; }).entry.index,
            9);
  EXPECT_THROW(choose_gid(table, std::nullopt, none), std::invalid_argument);
}

TEST(ChooseGid, ObeysTheSettingOrNamesIt) {
  EXPECT_EQ(choose_gid(worst_to_best(), 2, none).entry.type, GidType::kRoceV1);
  EXPECT_THROW(choose_gid({}, std::nullopt, any), std::invalid_argument);
  try {
    choose_gid(worst_to_best(), 4, any);
    ADD_FAILURE() << "an empty entry was chosen";
  } catch (const std::invalid_argument& error) {
    EXPECT_STREQ(error.what(), "UCX_IB_GID_INDEX=4 names no GID; the entries in use are 0 2 3 5 7");
  }
}

}  // namespace
}  // namespace belfry::verbs
