#include "transport/harness/fixture.h"

#include <algorithm>
#include <cctype>
#include <random>

void PrintTo(ucs_status_t status, std::ostream* out) { *out << ucs_status_string(status); }

namespace belfry::test {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

namespace {

// Draws batches of operations whose destinations do not overlap, and checks each batch after a flush.
class RandomTraffic {
 public:
  RandomTraffic(Pair& pair, uint64_t seed)
      : pair_(pair), random_(seed), kinds_(transfers_of(pair.sender.attributes())) {}

  // Returns how many operations it made.
  size_t run_batch() {
    batch_.clear();
    pair_.receiver.inbox.clear();
    const size_t wanted = 1 + random_() % 700;
    for (size_t used = 0; batch_.size() < wanted && used + kLongest <= kHalf;) {
      Operation operation = draw();
      (is_get(operation.kind) ? operation.local : operation.remote) = kHalf + used;
      used += is_message(operation.kind) ? 0 : operation.length;
      pair_.endpoint.post(operation);
      batch_.push_back(operation);
      if (random_() % 64 == 0) {
        progress();
      }
    }
    check(pair_.endpoint.flush(), "uct_ep_flush");
    return batch_.size();
  }

  AssertionResult batch_arrived() const {
    size_t messages = 0;
    for (const Operation& operation : batch_) {
      if (is_message(operation.kind)) {
        await_messages(pair_.receiver, ++messages);
      }
      auto result = same_bytes(is_message(operation.kind)
                                   ? pair_.receiver.inbox[messages - 1]
                                   : pair_.receiver.memory().view(operation.remote, operation.length),
                               pair_.sender.memory().view(operation.local, operation.length));
      if (!result) {
        return result << ": " << describe(operation);
      }
    }
    return AssertionResult(pair_.receiver.inbox.size() == messages) << "a message came twice";
  }

 private:
  // Sources lie in the lower half of each node's memory, destinations in the upper.
  static constexpr size_t kHalf = kRandomTrafficMemory / 2;
  static constexpr size_t kLongest = size_t{128} << 10;

  Operation draw() {
    Operation operation{kinds_[random_() % kinds_.size()]};
    const Limits limits = limits_of(pair_.sender.attributes(), operation.kind);
    const size_t scale = kLongest >> (random_() % 16 == 0 ? random_() % 8 : 8 + random_() % 8);
    operation.length = std::clamp(random_() % (scale + 1), limits.shortest, limits.longest);
    operation.local = random_() % (kHalf - kLongest);
    operation.remote = random_() % (kHalf - kLongest);
    operation.pieces = 1 + random_() % std::min<size_t>(limits.pieces, 8);
    operation.header = std::min(operation.length, random_() % (pair_.sender.attributes().cap.am.max_hdr + 1));
    return operation;
  }

  Pair& pair_;
  std::mt19937_64 random_;
  std::vector<Kind> kinds_;
  std::vector<Operation> batch_;
};

}  // namespace

testing::internal::ParamGenerator<std::string> over(const std::vector<std::string>& transports) {
  return testing::ValuesIn(transports);
}

std::string name_after_transport(const testing::TestParamInfo<std::string>& info) { return info.param; }

void TransportTest::in_child(const Settings& settings, Child::Body body) {
  Child child(transport(), Settings{{"BELFRY_SIM_STEP", "manual"}} + settings, body);
  EXPECT_TRUE(succeeds(child));
}

void TransportTest::SetUp() {
  if (simulator::present()) {
    live_objects_.emplace("live_objects");
    strict_violations_.emplace("strict_violations");
  }
}

void TransportTest::TearDown() {
  EXPECT_TRUE(silent(log_.peek(UCS_LOG_LEVEL_WARN)));
  if (simulator::present()) {
    simulator::fault("clear");
    EXPECT_EQ((*live_objects_)(), 0);
    EXPECT_EQ((*strict_violations_)(), 0);
  }
}

Pair::Pair(const std::string& transport, const NodeOptions& both) : Pair(transport, both, both) {}

Pair::Pair(const std::string& transport, const NodeOptions& sender_options,
           const NodeOptions& receiver_options)
    : sender(transport, sender_options),
      receiver(transport, receiver_options),
      endpoint(sender.connect(receiver)) {}

void Pair::warm_up() {
  endpoint.post({.kind = Kind::kAmBcopy});
  check(endpoint.flush(), "the first flush");
  await_messages(receiver, 1);
  receiver.inbox.clear();
  settle();
}

Endpoint& Pair::back() {
  return endpoint.other_end != nullptr ? *endpoint.other_end : receiver.connect(sender);
}

AssertionResult says(const Text& text, const std::string& pattern) {
  return AssertionResult(text.has(pattern)) << "looking for /" << pattern << "/ in:\n"
                                            << text.str().substr(0, 6000);
}

AssertionResult silent(const Text& text) {
  return AssertionResult(text.str().empty()) << "the log has:\n" << text.str().substr(0, 6000);
}

AssertionResult succeeds(Process& process) {
  const int outcome = process.wait();
  return AssertionResult(outcome == 0) << "it ended with " << outcome << " after:\n"
                                       << process.output().str();
}

AssertionResult same_bytes(std::string_view actual, std::string_view expected) {
  if (actual == expected) {
    return AssertionSuccess();
  }
  const auto difference = std::ranges::mismatch(actual, expected);
  return AssertionFailure() << actual.size() << " bytes differ from the " << expected.size()
                            << " expected, first at offset " << difference.in1 - actual.begin();
}

AssertionResult counted_to(const Node& receiver, uint64_t count) {
  const auto numbers = receiver.numbers();
  for (uint64_t place = 0; place < numbers.size(); ++place) {
    if (numbers[place] != place) {
      return AssertionFailure() << "message " << numbers[place] << " came in place " << place;
    }
  }
  return AssertionResult(numbers.size() == count) << numbers.size() << " of " << count << " messages came";
}

AssertionResult delivers(Pair& pair, const Operation& operation) {
  const Region& near = pair.sender.memory();
  const Region& far = pair.receiver.memory();
  if (is_message(operation.kind)) {
    pair.receiver.inbox.clear();
    check(pair.endpoint.complete(operation), describe(operation));
    await_messages(pair.receiver, 1);
    return same_bytes(pair.receiver.inbox.front(), near.view(operation.local, operation.length))
           << ": " << describe(operation);
  }

  const bool get = is_get(operation.kind);
  const Region& destination = get ? near : far;
  const size_t offset = get ? operation.local : operation.remote;
  const auto source =
      get ? far.view(operation.remote, operation.length) : near.view(operation.local, operation.length);
  const size_t margin = std::min<size_t>(offset, 64);
  std::ranges::transform(source, destination.at(offset), std::bit_not<char>());
  std::string expected(destination.view(offset - margin, margin + operation.length + 64));
  expected.replace(margin, operation.length, source);

  check(pair.endpoint.complete(operation), describe(operation));
  if (!get) {
    check(pair.endpoint.flush(), "uct_ep_flush");
  }
  return same_bytes(destination.view(offset - margin, expected.size()), expected)
         << ": " << describe(operation) << ", after a margin of " << margin;
}

AssertionResult carries_random_traffic(Pair& pair, size_t operations) {
  const uint64_t seed = number_from_environment("BELFRY_TEST_SEED", 1);
  RandomTraffic traffic(pair, seed);
  for (size_t done = 0; done < operations;) {
    done += traffic.run_batch();
    if (auto arrived = traffic.batch_arrived(); !arrived) {
      return arrived << ", within " << done << " operations of seed " << seed;
    }
  }
  return AssertionSuccess();
}

std::string setting(const std::string& transport, const std::string& name) {
  std::string full = "UCX_" + transport + "_" + name;
  std::ranges::transform(full, full.begin(), [](unsigned char c) { return std::toupper(c); });
  return full;
}

Settings impatient(const std::string& ud_timeout) {
  return {{"UCX_RC_TIMEOUT", "8ms"}, {"UCX_RC_RETRY_COUNT", "2"}, {"UCX_UD_TIMEOUT", ud_timeout}};
}

Completion& start_zero_copy(Node& node, const Endpoint& endpoint) {
  Operation operation = kZeroCopy;
  operation.completion = &node.completion();
  endpoint.post(operation);
  return *operation.completion;
}

void fail_a_send(const Channel& parent) {
  Pair pair(parent.transport());
  pair.warm_up();
  simulator::fault("quiet,syndrome=0x13,opcode=send");
  EXPECT_EQ(pair.endpoint.complete(kZeroCopy), UCS_ERR_CONNECTION_RESET);
  await_failure(pair.sender);
}

Settings operator+(Settings first, const Settings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace belfry::test

int main(int argc, char** argv) {
  if (belfry::test::Child::run_body({argv, static_cast<size_t>(argc)})) {
    return testing::UnitTest::GetInstance()->Failed() ? 1 : 0;
  }
  // With relaxed ordering, its default on some processors, stock UCX without DEVX misplaces its atomics.
  const belfry::test::Environment environment(belfry::test::Settings{{"UCX_IB_PCI_RELAXED_ORDERING", "off"}});
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
