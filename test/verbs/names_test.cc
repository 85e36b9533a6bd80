// The names that `belfry explain` looks for are those that libibverbs gives to programs.
#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include "explain/names.h"
#include "explain/scan.h"

namespace belfry::explain {
namespace {

using test::scan;

TEST(Names, AreThoseOfLibibverbs) {
  for (uint32_t status = 1; status <= kMaxStatus; ++status) {
    const std::string text = ibv_wc_status_str(static_cast<ibv_wc_status>(status));
    EXPECT_EQ(scan("send completion with error: " + text).at(0).wc_status, status);
  }
  for (uint32_t type = 0; type <= IBV_EVENT_WQ_FATAL; ++type) {
    const std::string text = ibv_event_type_str(static_cast<ibv_event_type>(type));
    EXPECT_EQ(scan("Got async event : " + text).at(0).event, type);
  }
}

}  // namespace
}  // namespace belfry::explain
