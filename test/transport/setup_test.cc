// Setting up when things fail, with bad addresses, and at scale.
#include <future>

#include "transport/harness/allocator.h"
#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

// Opens everything that a job would, short of sending.
ucs_status_t set_up(const std::string& transport) {
  return status_of([&] {
    Node node(transport, {.memory = 4096});
    node.connect(node);
    int fd = -1;
    check(uct_iface_event_fd_get(node.iface(), &fd), "uct_iface_event_fd_get");
  });
}

class FailingSetUp : public TransportTest {
 protected:
  using Victim = allocator::Victim;

  // `attempt(n)` sets up with the nth call failing, and tells whose call that was.
  void sweep(const std::function<Victim(uint64_t)>& attempt) {
    ASSERT_EQ(set_up(transport()), UCS_OK);
    const size_t descriptors = open_descriptors();
    const simulator::Growth objects("live_objects");
    uint64_t calls = 0;
    for (; attempt(calls) != Victim::kNone; ++calls) {
      log_.take();
      // A table may grow on any one go, but a leak shows on each.
      const auto leaks = [&] {
        const int64_t blocks = allocator::live_blocks();
        const Victim victim = attempt(calls);
        log_.take();
        // libibverbs drops two blocks when it cannot list a device.
        return allocator::live_blocks() > blocks + (victim == Victim::kVerbs ? 2 : 0);
      };
      EXPECT_FALSE(leaks() && leaks()) << "after failing call " << calls;
      ASSERT_EQ(objects(), 0) << "after failing call " << calls;
      ASSERT_EQ(open_descriptors(), descriptors) << "after failing call " << calls;
    }
    EXPECT_GT(calls, 10);
    Pair pair(transport());
    EXPECT_TRUE(delivers(pair, kZeroCopy));
  }
};

TEST_P(FailingSetUp, EachKernelCommandInTurnLeaksNothing) {
  sweep([&](uint64_t call) {
    const simulator::Growth fired("faults_fired");
    simulator::fault("quiet,command=any,after=" + std::to_string(call));
    const ucs_status_t status = set_up(transport());
    simulator::fault("clear");
    // A device that cannot be probed is merely not offered.
    EXPECT_TRUE(status == UCS_OK || status == UCS_ERR_NO_DEVICE || log_.peek().has("Cannot allocate memory"))
        << "command " << call << " gave " << ucs_status_string(status) << " and: " << log_.peek().str();
    return fired() > 0 ? Victim::kBelfry : Victim::kNone;
  });
}

TEST_P(FailingSetUp, EachAllocationInTurnLeaksNothing) {
  if (!allocator::watched()) {
    GTEST_SKIP() << "a sanitizer has the allocator";
  }
  sweep([&](uint64_t call) {
    allocator::fail_after(call);
    set_up(transport());
    return allocator::stop_failing();
  });
}

// Each go has a new thread, whose first exception must not need the heap either.
TEST_P(FailingSetUp, MemoryThatRunsOutForGoodGivesAStatus) {
  if (!allocator::watched()) {
    GTEST_SKIP() << "a sanitizer has the allocator";
  }
  sweep([&](uint64_t call) {
    const auto attempt = [&] {
      allocator::fail_after(call, allocator::Failing::kFromThenOn);
      set_up(transport());
      return allocator::stop_failing();
    };
    return std::async(std::launch::async, attempt).get();
  });
}

TEST_P(FailingSetUp, BuffersThatCannotGrowForAWhileLoseNothing) {
  Pair pair(transport(), {.memory = kRandomTrafficMemory});
  EXPECT_TRUE(carries_random_traffic(pair, 1));
  simulator::fault("quiet,command=reg_mr,count=all,for=100ms");
  EXPECT_TRUE(carries_random_traffic(pair, 5000));
  EXPECT_TRUE(pair.sender.failures.empty() && pair.receiver.failures.empty());
  EXPECT_LE(log_.take().lines().size(), 10);
}

BELFRY_RUN_OVER(Sim, FailingSetUp, kRc, kDc, kUd);

class BadAddresses : public TransportTest {
 protected:
  static Card card_of(Node& peer) { return transport() == kRc ? peer.endpoint().card() : peer.card(); }

  static Endpoint& connect(Node& node, const Card& card) {
    if (transport() != kRc) {
      return node.endpoint(card);
    }
    Endpoint& endpoint = node.endpoint();
    endpoint.connect(card);
    return endpoint;
  }
};

TEST_P(BadAddresses, GarbageIsRefusedClearly) {
  Pair pair(transport());
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Card card = card_of(pair.receiver);
    for (std::string* part : {&card.device, &card.iface, &card.endpoint}) {
      scramble(*part, seed);
      if (seed < 2) {
        part->assign(part->size(), seed == 0 ? '\0' : '\xff');
      }
    }
    EXPECT_FALSE(uct_iface_is_reachable(pair.sender.iface(), card.device_address(), card.iface_address()));
    EXPECT_LT(status_of([&] { connect(pair.sender, card); }), UCS_OK);
    EXPECT_TRUE(says(log_.take(), "address"));
  }
  EXPECT_TRUE(delivers(pair, kZeroCopy));
}

TEST_P(BadAddresses, AnotherVersionIsRefusedAsSuch) {
  Pair pair(transport());
  Card card = card_of(pair.receiver);
  ++card.device.front();
  EXPECT_FALSE(uct_iface_is_reachable(pair.sender.iface(), card.device_address(), card.iface_address()));
  EXPECT_LT(status_of([&] { connect(pair.sender, card); }), UCS_OK);
  EXPECT_TRUE(says(log_.take(), "version"));
}

TEST_P(BadAddresses, WithOneByteDamagedEndWellAndPrintAsText) {
  Log::set_level(UCS_LOG_LEVEL_DIAG);
  Node peer(transport());
  simulator::fault("quiet,partition; quiet,timescale=0.01");
  for (std::string Card::* part : {&Card::device, &Card::iface, &Card::endpoint}) {
    for (size_t at = 0; at < (card_of(peer).*part).size(); ++at) {
      Node node(transport(), {.settings = impatient("10ms"), .memory = 4096});
      Card card = card_of(peer);
      char& byte = (card.*part)[at];
      byte = byte == '\x1b' ? '\n' : '\x1b';
      if (status_of([&] { connect(node, card).try_send(); }) == UCS_OK) {
        EXPECT_LT(await_failure(node).status, UCS_OK);
      }
      EXPECT_FALSE(says(log_.take(), "\x1b"));
    }
  }
}

BELFRY_RUN_OVER(Sim, BadAddresses, kRc, kDc, kUd);

class Scale : public TransportTest {};

// Bare, so that the harness's own records are not measured.
using BareEndpoint = Owned<uct_ep, uct_ep_destroy>;

BareEndpoint bare_endpoint(const Node& node, const Card& peer) {
  uct_ep_params_t params{};
  params.field_mask = UCT_EP_PARAM_FIELD_IFACE;
  params.iface = node.iface();
  if (peer.endpoint.empty()) {
    params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
    params.dev_addr = peer.device_address();
    params.iface_addr = peer.iface_address();
  }
  uct_ep_h handle = nullptr;
  check(uct_ep_create(&params, &handle), "uct_ep_create");
  BareEndpoint endpoint(handle);
  if (!peer.endpoint.empty()) {
    check(uct_ep_connect_to_ep(handle, peer.device_address(), peer.endpoint_address()), "connecting");
  }
  return endpoint;
}

size_t resident_bytes() {
  return Text(read_file("/proc/self/status")).number(R"(^RssAnon:\s*(\d+) kB)") * 1024;
}

// In a fresh process, where no freed memory hides growth. The figures include the simulator's own.
TEST_P(Scale, TenThousandEndpointsStayWithinThePublishedBytesAndAFlatCost) {
  in_child({}, [](const Channel& parent) {
    const std::string& name = parent.transport();
    Node peer(name, {.memory = 4096});
    const Card card = name == kRc ? peer.endpoint().card() : peer.card();
    std::vector<BareEndpoint> endpoints(10'001);

    const size_t before_interface = resident_bytes();
    Node node(name, {.memory = 4096});
    endpoints[0] = bare_endpoint(node, card);
    const size_t before_endpoints = resident_bytes();
    std::vector<int64_t> commands;
    for (size_t next = 1; next < endpoints.size();) {
      const simulator::Growth growth("commands");
      for (const size_t end = next + 1000; next < end; ++next) {
        endpoints[next] = bare_endpoint(node, card);
      }
      commands.push_back(growth());
    }
    EXPECT_LE(commands.back(), commands.front() + 10);
    if (allocator::watched()) {
      const size_t limit = name == kRc ? 24 << 10 : (name == kUd ? 325 : 64);
      EXPECT_LE(before_endpoints - before_interface, name == kUd ? 7'250'000 : 10'000'000);
      EXPECT_LE(resident_bytes() - before_endpoints, 10'000 * limit + (64 << 10));
    }
    node.connect(peer).send(100);
    await_messages(peer, 100);
    endpoints.clear();
  });
}

TEST_P(Scale, ListingDevicesRegistersNothingAndTriesOneDcTarget) {
  const simulator::Growth commands("commands");
  const simulator::Growth registrations("registrations");
  const simulator::Growth fired("faults_fired");
  simulator::fault("quiet,command=create_srq,after=1; quiet,command=create_qp,after=1");
  EXPECT_EQ(Domain::devices(transport()).size(), 1);
  EXPECT_LE(commands(), 30);
  EXPECT_EQ(registrations() + fired(), 0);
}

BELFRY_RUN_OVER(Sim, Scale, kRc, kDc, kUd);

class WithoutDc : public TransportTest {};

TEST_P(WithoutDc, TheOtherTransportsAreStillOffered) {
  simulator::fault("quiet,command=create_qp,errno=EOPNOTSUPP,count=all");
  EXPECT_EQ(Domain::devices(transport()).size(), transport() == kDc ? 0 : 1);
}

TEST_P(WithoutDc, AlsoWhenOnlyTheFirmwareRefusesATarget) {
  const simulator::Growth fired("faults_fired");
  simulator::fault("quiet,command=modify_qp,errno=EINVAL,after=1");
  EXPECT_EQ(Domain::devices(transport()).size(), transport() == kDc ? 0 : 1);
  EXPECT_EQ(fired(), 1);
}

BELFRY_RUN_OVER(Sim, WithoutDc, kRc, kDc, kUd);

class RunningOut : public TransportTest {};

TEST_P(RunningOut, OfQpsIsACleanErrorThatPasses) {
  in_child({{"BELFRY_SIM_HOST", "max-qps=20"}}, [](const Channel& parent) {
    Log log;
    Pair pair(parent.transport());
    std::vector<Endpoint*> spares;
    EXPECT_LT(status_of([&] {
                while (spares.size() < 20) {
                  spares.push_back(&pair.sender.endpoint());
                }
              }),
              UCS_OK);
    EXPECT_TRUE(says(log.take(), "QP"));
    EXPECT_TRUE(delivers(pair, kZeroCopy));
    for (Endpoint* spare : spares) {
      spare->destroy();
    }
    await("the QPs to come back",
          [&] { return status_of([&] { pair.sender.connect(pair.receiver); }) == UCS_OK; });
  });
}

BELFRY_RUN_OVER(Sim, RunningOut, kRc);

}  // namespace
}  // namespace belfry::test
