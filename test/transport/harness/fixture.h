// The base of every test here. A suite's prefix says what it needs:
//   Any/    Belfry on any adapter
//   Sim/    Belfry on the simulator, stepped by hand
//   Stock/  UCX's own transports, as a control of the tests and the simulator
#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <ostream>
#include <string>

#include "transport/harness/child.h"
#include "transport/harness/log.h"
#include "transport/harness/node.h"
#include "transport/harness/simulator.h"

void PrintTo(ucs_status_t status, std::ostream* out);

namespace belfry::test {

inline constexpr const char* kRc = "rc_belfry";
inline constexpr const char* kDc = "dc_belfry";
inline constexpr const char* kUd = "ud_belfry";

#define BELFRY_RUN_OVER(prefix, suite, ...) \
  INSTANTIATE_TEST_SUITE_P(prefix, suite, over({__VA_ARGS__}), name_after_transport)

testing::internal::ParamGenerator<std::string> over(const std::vector<std::string>& transports);
std::string name_after_transport(const testing::TestParamInfo<std::string>& info);

// Fails a test that leaves behind a warning that it did not take from the log, an object in the adapter,
// or a breach of the doorbell protocol.
class TransportTest : public testing::TestWithParam<std::string> {
 protected:
  static const std::string& transport() { return GetParam(); }

  // Runs `body` in a process of its own, for settings that a process reads only once.
  static void in_child(const Settings& settings, Child::Body body);

  void SetUp() override;
  void TearDown() override;

  Log log_;

 private:
  std::optional<simulator::Growth> live_objects_;
  std::optional<simulator::Growth> strict_violations_;
};

// Two nodes, and an endpoint from the first to the second.
struct Pair {
  explicit Pair(const std::string& transport, const NodeOptions& both = {});
  Pair(const std::string& transport, const NodeOptions& sender_options, const NodeOptions& receiver_options);

  // Carries a message, so that connecting is over and nothing is outstanding.
  void warm_up();
  // An endpoint in the other direction.
  Endpoint& back();

  Node sender;
  Node receiver;
  Endpoint& endpoint;
};

// Both show the text when they are not what was expected.
testing::AssertionResult says(const Text& text, const std::string& pattern);
testing::AssertionResult silent(const Text& text);
testing::AssertionResult succeeds(Process& process);

// Shows where they differ, not the bytes.
testing::AssertionResult same_bytes(std::string_view actual, std::string_view expected);

// The inbox holds the messages 0 to `count` - 1, once each and in order.
testing::AssertionResult counted_to(const Node& receiver, uint64_t count);

// Posts `operation`, waits for its effect, and compares every byte that it should and should not touch.
testing::AssertionResult delivers(Pair& pair, const Operation& operation);

// A mix of every layout and of all lengths. Both nodes need kRandomTrafficMemory.
inline constexpr size_t kRandomTrafficMemory = size_t{2} << 20;
testing::AssertionResult carries_random_traffic(Pair& pair, size_t operations);

// A setting of this transport alone: "TIMEOUT" is UCX_RC_BELFRY_TIMEOUT.
std::string setting(const std::string& transport, const std::string& name);

// Makes a silent peer a failure within some tens of milliseconds, and UD's within `ud_timeout`.
Settings impatient(const std::string& ud_timeout = "300ms");

inline constexpr Operation kZeroCopy{.kind = Kind::kAmZcopy, .length = 100};

// Posts kZeroCopy, and returns its completion.
Completion& start_zero_copy(Node& node, const Endpoint& endpoint);

// A child's body, in which one send meets a remote access error.
void fail_a_send(const Channel& parent);

Settings operator+(Settings first, const Settings& second);

}  // namespace belfry::test
