// The command's small decisions.
#include <gmock/gmock.h>

#include <filesystem>

#include "tool/adapters.h"
#include "tool/finding.h"
#include "tool/job_settings.h"
#include "tool/suggestion.h"

namespace belfry::tool {
namespace {

TEST(Suggestion, IsCloseOrAbsent) {
  const std::vector<std::string> names{"run", "ps", "stat", "log", "doctor", "--json"};
  EXPECT_EQ(closest_name("rnu", names), "run");
  EXPECT_EQ(closest_name("Stats", names), "stat");
  EXPECT_EQ(closest_name("status", names), "stat");
  EXPECT_EQ(closest_name("doc", names), "doctor");
  EXPECT_EQ(closest_name("-json", names), "--json");
  EXPECT_EQ(closest_name("top", names), "");
  EXPECT_EQ(closest_name(std::string(100'000, 'x'), names), "");
}

TEST(Tls, IsReadAsUcpReadsIt) {
  for (const char* tls : {"all", "sm,rc_belfry", "\\rc_belfry", "^tcp", "^ib", "^rc_belfry_x"}) {
    EXPECT_TRUE(tls_enables(tls, "rc_belfry")) << tls;
  }
  for (const char* tls : {"rc", "ib,sm", "RC_BELFRY", "rc_belfry:aux", "^rc_belfry", "^tcp,rc_belfry"}) {
    EXPECT_FALSE(tls_enables(tls, "rc_belfry")) << tls;
  }
}

TEST(Finding, KeepsItsFieldsWhateverTheyHold) {
  std::string line = encode({Verdict::kWarning, "port", "", "two\nlines\tand a tab", "fix"});
  line.pop_back();
  const Finding finding = decode(line).value_or(Finding{});
  EXPECT_EQ(finding.verdict, Verdict::kWarning);
  EXPECT_EQ(finding.subject, "");
  EXPECT_EQ(finding.text, "two lines and a tab");
  EXPECT_EQ(finding.fix, "fix");
  EXPECT_FALSE(decode("[123.4] UCX WARN something"));
}

// The hosts that the simulator cannot be: each step loads one more kernel module.
TEST(Adapters, AreFoundWithoutTheirKernelModules) {
  const std::string root = testing::TempDir() + "belfry-sysfs-" + std::to_string(getpid());
  const auto add = [&](const std::string& function, const std::string& driver) {
    std::filesystem::create_directories(root + function);
    std::filesystem::create_symlink("../drivers/" + driver, root + function + "/driver");
  };
  add("/sys/class/infiniband/irdma0/device", "ice");
  EXPECT_TRUE(find_adapters(root).empty());

  add("/sys/bus/pci/drivers/mlx5_core/0000:3b:00.0", "mlx5_core");
  EXPECT_THAT(find_adapters(root),
              testing::ElementsAre(testing::Field(&Adapter::fix, "run 'modprobe mlx5_ib'")));

  add("/sys/class/infiniband/rocep59s0/device", "mlx5_core");
  EXPECT_THAT(find_adapters(root),
              testing::ElementsAre(testing::Field(&Adapter::fix, "run 'modprobe ib_uverbs'")));
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace belfry::tool
