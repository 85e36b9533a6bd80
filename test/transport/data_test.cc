// Every operation, with its data checked.
#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

// Every length where an inline segment or a CQE's scatter changes shape, then the neighbours of each power
// of two and of the limit.
std::vector<size_t> lengths_within(const Limits& limits) {
  const size_t longest = std::min(limits.longest, kMemorySize / 2);
  std::vector<size_t> lengths(270);
  std::ranges::iota(lengths, 0);
  for (size_t power = 512; power <= longest; power *= 2) {
    lengths.insert(lengths.end(), {power - 1, power, power + 1});
  }
  lengths.insert(lengths.end(), {longest - 1, longest});
  std::erase_if(lengths, [&](size_t length) { return length < limits.shortest || length > longest; });
  return lengths;
}

class Transfers : public TransportTest {};

TEST_P(Transfers, EveryLayoutDeliversEveryLength) {
  Pair pair(transport());
  for (const Kind kind : transfers_of(pair.sender.attributes())) {
    for (const size_t length : lengths_within(limits_of(pair.sender.attributes(), kind))) {
      ASSERT_TRUE(delivers(pair, {.kind = kind, .length = length, .local = 64 + length % 7, .remote = 99}));
    }
  }
}

TEST_P(Transfers, GatherListsOfEveryLengthDeliver) {
  Pair pair(transport());
  for (const Kind kind : transfers_of(pair.sender.attributes())) {
    const Limits limits = limits_of(pair.sender.attributes(), kind);
    for (size_t pieces = 2; pieces <= limits.pieces; ++pieces) {
      // The shortest has empty pieces, which the adapter would read as 2 GiB.
      for (const size_t length :
           {std::max<size_t>(limits.shortest, 1), std::min<size_t>(limits.longest, 9001)}) {
        ASSERT_TRUE(delivers(pair, {.kind = kind, .length = length, .local = 65, .pieces = pieces}));
      }
    }
  }
}

TEST_P(Transfers, ZeroCopyMessagesCarryAHeaderOfEveryLength) {
  Pair pair(transport());
  const auto& am = pair.sender.attributes().cap.am;
  for (size_t header = 0; header <= am.max_hdr; ++header) {
    for (const size_t length : {header, am.max_zcopy}) {
      ASSERT_TRUE(
          delivers(pair, {.kind = Kind::kAmZcopy, .length = length, .pieces = am.max_iov, .header = header}))
          << "with a header of " << header;
    }
  }
}

TEST_P(Transfers, ABufferMayChangeOnceItsOperationHasCompleted) {
  Pair pair(transport());
  const Region& memory = pair.sender.memory();
  for (const Kind kind : transfers_of(pair.sender.attributes())) {
    if (is_get(kind)) {
      continue;
    }
    const std::string original(memory.view(0, 64));
    ASSERT_EQ(pair.endpoint.complete({.kind = kind, .length = 64}), UCS_OK);
    scramble({memory.at(0), 64}, static_cast<uint64_t>(kind) + 1000);
    ASSERT_EQ(pair.endpoint.flush(), UCS_OK);
    await_messages(pair.receiver, is_message(kind) ? 1 : 0);
    EXPECT_TRUE(same_bytes(is_message(kind) ? pair.receiver.inbox.at(0) : pair.receiver.memory().view(0, 64),
                           original))
        << describe({kind});
    pair.receiver.inbox.clear();
  }
}

TEST_P(Transfers, OneCompletionCountsManyOperations) {
  constexpr int kOperations = 600;
  Pair pair(transport());
  Completion& completion = pair.sender.completion(kOperations + 1);
  for (int i = 0; i < kOperations; ++i) {
    if (pair.endpoint.post({.kind = Kind::kAmZcopy, .length = 100, .completion = &completion}) == UCS_OK) {
      --completion.count;
    }
  }
  await("all but the last", [&] { return completion.count == 1; });
  settle();
  EXPECT_EQ(completion.calls, 0);

  ASSERT_EQ(pair.endpoint.post({.kind = Kind::kAmZcopy, .length = 100, .completion = &completion}),
            UCS_INPROGRESS);
  EXPECT_EQ(await(completion), UCS_OK);
  settle();
  EXPECT_EQ(completion.calls, 1);
}

TEST_P(Transfers, AnInterfaceReachesItself) {
  Node node(transport());
  node.connect(node).send(1000);
  await_messages(node, 1000);
  EXPECT_TRUE(counted_to(node, 1000));
}

TEST_P(Transfers, ManySendersShareOneReceiver) {
  constexpr uint64_t kSenders = 5;
  constexpr uint64_t kMessages = 2000;
  Node receiver(transport());
  std::deque<Node> senders;
  std::vector<const Endpoint*> endpoints;
  endpoints.reserve(kSenders);
  for (uint64_t i = 0; i < kSenders; ++i) {
    endpoints.push_back(&senders.emplace_back(transport()).connect(receiver));
  }
  for (uint64_t number = 0; number < kSenders * kMessages; ++number) {
    senders[number % kSenders].memory().store(0, number);
    endpoints[number % kSenders]->post({.kind = Kind::kAmBcopy, .length = 8 + number % 500});
  }
  await_messages(receiver, kSenders * kMessages);
  std::array<uint64_t, kSenders> seen{};
  for (const uint64_t number : receiver.numbers()) {
    ASSERT_EQ(number / kSenders, seen.at(number % kSenders)++);
  }
}

TEST_P(Transfers, RandomOperationsDeliverEveryByteAcrossTheCountersWrap) {
  Pair pair(transport(), {.memory = kRandomTrafficMemory});
  EXPECT_TRUE(carries_random_traffic(pair, 70'000));  // WQE counters have 16 bits
}

BELFRY_RUN_OVER(Any, Transfers, kRc, kDc, kUd);
BELFRY_RUN_OVER(Stock, Transfers, "rc_verbs", "rc_mlx5", "dc_mlx5", "ud_mlx5");

class RemoteAccess : public TransportTest {};

TEST_P(RemoteAccess, SixteenMebibytesMoveInOneOperation) {
  constexpr size_t kLength = size_t{16} << 20;
  Pair pair(transport(), {.memory = kLength + 4096});
  EXPECT_TRUE(delivers(pair, {.kind = Kind::kPutZcopy, .length = kLength, .local = 1, .remote = 3}));
  EXPECT_TRUE(delivers(pair, {.kind = Kind::kGetZcopy, .length = kLength, .local = 5, .remote = 2}));
}

TEST_P(RemoteAccess, NeedsNoProgressAtTheTarget) {
  Pair pair(transport());
  pair.receiver.paused = true;
  for (int i = 0; i < 1000; ++i) {
    ASSERT_TRUE(delivers(pair, {.kind = i % 2 == 0 ? Kind::kPutShort : Kind::kGetBcopy}));
  }
}

TEST_P(RemoteAccess, AFenceKeepsAWriteBehindARead) {
  constexpr size_t kLength = 4096;
  Pair pair(transport());
  const Region& near = pair.sender.memory();
  for (uint64_t round = 0; round < 200; ++round) {
    const std::string before(pair.receiver.memory().view(0, kLength));
    scramble({near.at(kLength), kLength}, round);
    pair.endpoint.post({.kind = round % 2 == 0 ? Kind::kGetZcopy : Kind::kGetBcopy, .length = kLength});
    ASSERT_EQ(round % 4 < 2 ? uct_ep_fence(pair.endpoint.get(), 0) : uct_iface_fence(pair.sender.iface(), 0),
              UCS_OK);
    const std::array<Operation, 3> writes{{{.kind = Kind::kPutShort, .local = kLength},
                                           {.kind = Kind::kPutBcopy, .length = kLength, .local = kLength},
                                           {.kind = Kind::kPutZcopy, .length = kLength, .local = kLength}}};
    pair.endpoint.post(writes.at(round % 3));
    ASSERT_EQ(pair.endpoint.flush(), UCS_OK);
    ASSERT_TRUE(same_bytes(near.view(0, kLength), before)) << "round " << round;
  }
}

TEST_P(RemoteAccess, AMessageAfterAFenceFindsTheWriteInPlace) {
  Pair pair(transport());
  uint64_t checked = 0;
  pair.receiver.on_message = [&](std::span<char> data, unsigned /*flags*/) {
    EXPECT_EQ(pair.receiver.memory().load<uint64_t>(8 * number_in(data)),
              pair.sender.memory().load<uint64_t>(8 * number_in(data)));
    ++checked;
    return UCS_OK;
  };
  for (size_t i = 0; i < 500; ++i) {
    pair.endpoint.post({.kind = Kind::kPutZcopy, .local = 8 * i, .remote = 8 * i});
    ASSERT_EQ(uct_ep_fence(pair.endpoint.get(), 0), UCS_OK);
    pair.endpoint.send();
  }
  await("every message", [&] { return checked == 500; });
}

BELFRY_RUN_OVER(Any, RemoteAccess, kRc, kDc);

uint64_t outcome_of(const Operation& operation, uint64_t before) {
  switch (operation.atomic) {
    case UCT_ATOMIC_OP_ADD:
      return before + operation.value;
    case UCT_ATOMIC_OP_AND:
      return before & operation.value;
    case UCT_ATOMIC_OP_OR:
      return before | operation.value;
    case UCT_ATOMIC_OP_XOR:
      return before ^ operation.value;
    case UCT_ATOMIC_OP_SWAP:
      return operation.value;
    default:
      return before == operation.compare ? operation.value : before;
  }
}

std::vector<Operation> atomics_of(const uct_iface_attr_t& attributes) {
  std::vector<Operation> atomics;
  for (const size_t length : {4, 8}) {
    const auto& offered = length == 4 ? attributes.cap.atomic32 : attributes.cap.atomic64;
    for (const Kind kind : {Kind::kAtomicPost, Kind::kAtomicFetch}) {
      for (unsigned atomic = 0; atomic < UCT_ATOMIC_OP_LAST; ++atomic) {
        if (((kind == Kind::kAtomicPost ? offered.op_flags : offered.fop_flags) & UCS_BIT(atomic)) != 0) {
          atomics.push_back({.kind = kind, .length = length, .atomic = static_cast<uct_atomic_op_t>(atomic)});
        }
      }
    }
  }
  return atomics;
}

// Checks the result, the word and the word's neighbours. Returns how many kinds of atomic are offered.
size_t check_atomics(const std::string& transport) {
  constexpr size_t kWindow = 32;
  Pair pair(transport);
  const Region& near = pair.sender.memory();
  const Region& far = pair.receiver.memory();
  std::mt19937_64 random(number_from_environment("BELFRY_TEST_SEED", 1));
  const auto atomics = atomics_of(pair.sender.attributes());
  for (size_t round = 0; round < 40 * atomics.size() && !testing::Test::HasFailure(); ++round) {
    Operation operation = atomics[round % atomics.size()];
    operation.local = operation.remote = 8 + operation.length * (random() % 2);
    scramble({far.at(0), kWindow}, random());
    const uint64_t before = number_in(far.view(operation.remote, operation.length));
    operation.value = random() % 4 == 0 ? ~uint64_t{0} : random();
    operation.compare = before ^ ((random() % 2) << (random() % (8 * operation.length)));

    std::string expected_far(far.view(0, kWindow));
    std::string expected_near(near.view(0, kWindow));
    const uint64_t after = outcome_of(operation, before);
    std::memcpy(&expected_far[operation.remote], &after, operation.length);
    if (operation.kind == Kind::kAtomicFetch) {
      std::memcpy(&expected_near[operation.local], &before, operation.length);
    }
    check(pair.endpoint.complete(operation), describe(operation));
    EXPECT_TRUE(same_bytes(near.view(0, kWindow), expected_near)) << describe(operation);
    check(pair.endpoint.flush(), "uct_ep_flush");
    EXPECT_TRUE(same_bytes(far.view(0, kWindow), expected_far)) << describe(operation);
  }
  return atomics.size();
}

constexpr size_t kPlainAtomics = 3;  // 64-bit add, fetch-add and compare-swap
constexpr size_t kAllAtomics = 20;

class Atomics : public TransportTest {};

TEST_P(Atomics, EachOneOfferedGivesTheRightResult) { EXPECT_GE(check_atomics(transport()), kPlainAtomics); }

TEST_P(Atomics, FetchesInFlightEachSeeAnotherValue) {
  constexpr size_t kFetches = 3000;
  Node target(transport());
  Node initiator(transport());
  const std::array endpoints{&initiator.connect(target), &initiator.connect(target)};
  target.memory().store<uint64_t>(0, 0);
  Completion& completion = initiator.completion(kFetches);
  for (size_t i = 0; i < kFetches; ++i) {
    endpoints.at(i % 2)->post({.kind = Kind::kAtomicFetch, .local = 8 * i, .completion = &completion});
  }
  ASSERT_EQ(await(completion), UCS_OK);
  std::vector<uint64_t> results(kFetches);
  std::memcpy(results.data(), initiator.memory().at(0), 8 * kFetches);
  std::ranges::sort(results);
  EXPECT_EQ(results, numbers_below(kFetches));
}

BELFRY_RUN_OVER(Any, Atomics, kRc, kDc);
BELFRY_RUN_OVER(Stock, Atomics, "rc_verbs");

class OfferedAtomics : public TransportTest {};

TEST_P(OfferedAtomics, AreAllOnADeviceWithMaskedOnes) {
  const simulator::Growth masked("masked_atomic");
  EXPECT_EQ(check_atomics(transport()), kAllAtomics);
  EXPECT_GT(masked(), 0);
}

TEST_P(OfferedAtomics, AreOnlyThoseThatTheDeviceHas) {
  // Only a known model is known to have masked atomics, or DC.
  if (transport() == kRc) {
    in_child({{"BELFRY_SIM_HOST", "part=4000,atomics=plain"}},
             [](const Channel& parent) { EXPECT_EQ(check_atomics(parent.transport()), kPlainAtomics); });
  }
  in_child({{"BELFRY_SIM_HOST", "atomics=none"}},
           [](const Channel& parent) { EXPECT_EQ(check_atomics(parent.transport()), 0); });
}

BELFRY_RUN_OVER(Sim, OfferedAtomics, kRc, kDc);

class MaskedAtomics : public TransportTest {};

TEST_P(MaskedAtomics, GiveTheRightResult) {
  in_child({{"BELFRY_SIM_HOST", "devx=query"}, {"UCX_IB_MLX5_DEVX_OBJECTS", ""}}, [](const Channel& parent) {
    EXPECT_EQ(check_atomics(parent.transport()), kAllAtomics);
    EXPECT_GT(simulator::counter("masked_atomic"), 0);
  });
}

BELFRY_RUN_OVER(Stock, MaskedAtomics, "rc_mlx5", "dc_mlx5");

}  // namespace
}  // namespace belfry::test
