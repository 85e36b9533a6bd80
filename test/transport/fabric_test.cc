// Links, ports, GID tables, MTUs, partitions, and the settings that choose among them.
#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

bool reachable(const Node& node, const Card& peer) {
  return uct_iface_is_reachable(node.iface(), peer.device_address(), peer.iface_address()) != 0;
}

Settings on_host(const std::string& host) { return {{"BELFRY_SIM_HOST", host}, {"UCX_LOG_LEVEL", "diag"}}; }

void expect_random_traffic(const Channel& parent) {
  Pair pair(parent.transport(), {.memory = kRandomTrafficMemory});
  EXPECT_TRUE(carries_random_traffic(pair, 1000));
}

void expect_echoes(const Child& peer, Node& node) {
  const Endpoint& endpoint = peer.connect(node);
  endpoint.post({.kind = Kind::kAmBcopy, .length = 900});
  await_messages(node, 1);
  EXPECT_TRUE(same_bytes(node.inbox.front(), node.memory().view(0, 900)));
}

// The report of a send that the simulator fails shows the path that it was to take.
Text path_of(const std::string& transport, const Settings& settings) {
  Log log;
  Pair pair(transport, {.settings = settings});
  pair.warm_up();
  simulator::fault("quiet,syndrome=0x15");
  pair.endpoint.complete(kZeroCopy);
  await_failure(pair.sender);
  return log.take();
}

class Fabrics : public TransportTest {};

TEST_P(Fabrics, EveryKindOfPortCarriesTraffic) {
  for (const char* host : {"link=roce", "link=roce,gids=link-local/v1", "link=roce,gids=ipv6/v2",
                           "link=roce,mtu=1024", "blueflame=off"}) {
    SCOPED_TRACE(host);
    in_child(on_host(host), expect_random_traffic);
  }
}

TEST_P(Fabrics, EveryActivePortIsOfferedAndReachesThoseOfItsLink) {
  in_child(on_host("devices=2,ports=2,link=ib+roce+ib,state=active+active+down+active"),
           [](const Channel& parent) {
             const std::string& name = parent.transport();
             EXPECT_EQ(Domain::devices(name), (std::vector<std::string>{"mlx5_0:1", "mlx5_0:2", "mlx5_1:2"}));
             Pair pair(name, {.device = "mlx5_0:1", .memory = kRandomTrafficMemory},
                       {.device = "mlx5_1:2", .memory = kRandomTrafficMemory});
             EXPECT_TRUE(carries_random_traffic(pair, 1000));
             const Node roce(name, {.device = "mlx5_0:2"});
             EXPECT_TRUE(reachable(roce, roce.card()));
             EXPECT_FALSE(reachable(roce, pair.sender.card()));
             EXPECT_FALSE(reachable(pair.sender, roce.card()));
           });
}

TEST_P(Fabrics, AnotherSubnetOrFabricIsUnreachable) {
  const Node node(transport());
  for (const Settings& elsewhere :
       {on_host("far,subnet=1"), Settings{{"BELFRY_SIM_FABRIC", "another-" + std::to_string(getpid())}}}) {
    const Child peer(transport(), elsewhere,
                     [](const Channel& parent) { parent.send_card(Node(parent.transport()).card()); });
    EXPECT_FALSE(reachable(node, peer.receive_card()));
  }
}

TEST_P(Fabrics, PortsOfDifferentMtusUseTheSmaller) {
  in_child(on_host("ports=2,mtu=1024+4096"), [](const Channel& parent) {
    const NodeOptions small{.device = "mlx5_0:1", .memory = kRandomTrafficMemory};
    const NodeOptions large{.device = "mlx5_0:2", .memory = kRandomTrafficMemory};
    if (parent.transport() == kDc) {
      // A DC target has one MTU for all comers, so UCP must take another transport.
      const Node first(kDc, small);
      const Node second(kDc, large);
      EXPECT_FALSE(reachable(first, second.card()) || reachable(second, first.card()));
      return;
    }
    Pair upwards(parent.transport(), small, large);
    EXPECT_TRUE(carries_random_traffic(upwards, 1000));
    Pair downwards(parent.transport(), large, small);
    EXPECT_TRUE(carries_random_traffic(downwards, 1000));
  });
}

TEST_P(Fabrics, RoceHostsWithDifferentTablesFindARoutedPath) {
  in_child(on_host("near,link=roce,gids=link-local+ipv4"), [](const Channel& parent) {
    const Child peer(parent.transport(),
                     on_host("far,link=roce,subnet=1,gids=empty+link-local+empty+ipv4/v2"), echo);
    Node node(parent.transport());
    expect_echoes(peer, node);
  });
}

TEST_P(Fabrics, TheGidCanBeOverriddenAndShowsInATimeoutsReport) {
  in_child(on_host("link=roce,gids=link-local+ipv4"), [](const Channel& parent) {
    const Text chosen = path_of(parent.transport(), {});
    EXPECT_TRUE(says(chosen, "on mlx5_0:1/RoCE "));
    EXPECT_TRUE(says(chosen, R"(from GID ::ffff:[\d.]+ \(index 3, RoCE v2\))"));
    EXPECT_TRUE(says(chosen, R"(dgid[= ]::ffff:[\d.]+)"));
    EXPECT_TRUE(says(chosen, "traffic_class=106|tc 106"));
    const Text forced =
        path_of(parent.transport(), {{"UCX_IB_GID_INDEX", "0"}, {"UCX_IB_TRAFFIC_CLASS", "104"}});
    EXPECT_TRUE(says(forced, R"(from GID fe80:\S+ \(index 0, RoCE v1\))"));
    EXPECT_TRUE(says(forced, "traffic_class=104|tc 104"));
  });
}

TEST_P(Fabrics, TheServiceLevelIsTheOneSet) {
  Log::set_level(UCS_LOG_LEVEL_DIAG);
  const TemporaryFile file;
  path_of(transport(), {{"UCX_IB_SL", "5"}, {"UCX_BELFRY_REPORT_FILE", file.path()}});
  EXPECT_TRUE(says(Text(read_file(file.path())), R"("sl":5\b)"));
}

TEST_P(Fabrics, OnlyMembersOfOnePartitionReachEachOther) {
  in_child(on_host("near,pkeys=0xffff+0x8005"), [](const Channel& parent) {
    const Settings fifth{{"UCX_IB_PKEY", "0x5"}};
    const Child peer(parent.transport(), on_host("far,pkeys=0x8007+0xffff+0x8005") + fifth, echo);
    Node member(parent.transport(), {.settings = fifth});
    expect_echoes(peer, member);
    EXPECT_FALSE(reachable(Node(parent.transport()), member.card()));
  });
}

BELFRY_RUN_OVER(Sim, Fabrics, kRc, kDc, kUd);

class AddressVectors : public TransportTest {};

TEST_P(AddressVectors, AreResolvedOnceForTheProcessesOfARoceHost) {
  in_child(on_host("link=roce"), [](const Channel& parent) {
    Node node(parent.transport());
    std::deque<Node> peers;
    for (int i = 0; i < 5; ++i) {
      peers.emplace_back(parent.transport());
    }
    const simulator::Growth commands("commands");
    std::deque<Endpoint*> endpoints;
    for (const Node& peer : peers) {
      endpoints.push_back(&node.endpoint(peer.card()));
    }
    EXPECT_EQ(commands(), 2);  // one handle is made and destroyed
    for (size_t i = 0; i < peers.size(); ++i) {
      endpoints[i]->send(i + 1);
      await_messages(peers[i], i + 1);
      EXPECT_TRUE(counted_to(peers[i], i + 1));
    }
  });
}

BELFRY_RUN_OVER(Sim, AddressVectors, kDc, kUd);

class UnknownModel : public TransportTest {};

TEST_P(UnknownModel, GetsTheLongAddressVector) {
  const size_t with_short_vector = Node(transport()).attributes().cap.am.max_short;
  Child child(transport(), on_host("part=4113"), [](const Channel& parent) {
    parent.say(std::to_string(Node(parent.transport()).attributes().cap.am.max_short));
    expect_random_traffic(parent);
  });
  EXPECT_EQ(std::stoul(child.hear()), with_short_vector - 32);
  EXPECT_TRUE(succeeds(child));
}

BELFRY_RUN_OVER(Sim, UnknownModel, kUd);

class Configuration : public TransportTest {};

TEST_P(Configuration, AnIllegalValueIsRefusedByName) {
  Settings illegal{{"UCX_IB_SL", "16"},
                   {"UCX_IB_TRAFFIC_CLASS", "256"},
                   {"UCX_IB_GID_INDEX", "999"},
                   {"UCX_IB_PKEY", "0x1234"},
                   {"UCX_BELFRY_LOG_MASK", "send,everything"},
                   {setting(transport(), "FAILURE"), "loud"},
                   {setting(transport(), "TX_QUEUE_LEN"), "0"},
                   {setting(transport(), "TX_QUEUE_LEN"), "100000000"},
                   {setting(transport(), "RX_QUEUE_LEN"), "0"},
                   {setting(transport(), "RX_QUEUE_LEN"), "100000000"},
                   {setting(transport(), "SEG_SIZE"), "1"},
                   {setting(transport(), "TIMEOUT"), "soon"},
                   {setting(transport(), "TIMEOUT"), "-1s"}};
  if (transport() != kUd) {
    illegal = illegal + Settings{{"UCX_RC_RETRY_COUNT", "1000"}, {"UCX_RC_RNR_RETRY_COUNT", "8"}};
  }
  if (transport() == kDc) {
    illegal.emplace_back("UCX_DC_BELFRY_NUM_DCI", "0");
  }
  for (const auto& entry : illegal) {
    SCOPED_TRACE(entry.first + "=" + entry.second);
    EXPECT_LT(status_of([&] { Node(transport(), {.settings = {entry}}); }), UCS_OK);
    const std::string name = Text(entry.first).captures("^UCX_(?:IB_|RC_|DC_|UD_)?(?:BELFRY_)?(.*)").front();
    EXPECT_TRUE(says(log_.peek(UCS_LOG_LEVEL_ERROR), name));
    log_.take();
  }
}

TEST_P(Configuration, QueuesOfAnyLegalLengthCarryTraffic) {
  for (const auto& [send, receive] : {std::pair{"16", "64"}, {"100", "1000"}, {"4096", "16384"}}) {
    Pair pair(transport(), {.settings = {{"UCX_IB_TX_QUEUE_LEN", send}, {"UCX_IB_RX_QUEUE_LEN", receive}},
                            .memory = kRandomTrafficMemory});
    EXPECT_TRUE(carries_random_traffic(pair, 3000)) << send << " and " << receive;
  }
}

TEST_P(Configuration, TheMostSpecificNameWins) {
  const auto longest = [&](const Settings& settings) {
    return Node(transport(), {.settings = settings}).attributes().cap.am.max_bcopy;
  };
  const size_t inherited = longest({{"UCX_IB_SEG_SIZE", "600"}});
  EXPECT_TRUE(inherited > 500 && inherited <= 600) << inherited;
  const size_t own = longest({{"UCX_IB_SEG_SIZE", "600"}, {setting(transport(), "SEG_SIZE"), "900"}});
  EXPECT_TRUE(own > 800 && own <= 900) << own;
}

TEST_P(Configuration, IsDocumentedByUcxInfo) {
  Process listing({"ucx_info", "-f"});
  ASSERT_TRUE(succeeds(listing));
  for (const std::string& name : {setting(transport(), "FAILURE"), setting(transport(), "TIMEOUT"),
                                  setting(transport(), "GID_INDEX"), std::string("UCX_BELFRY_LOG_MASK")}) {
    EXPECT_TRUE(listing.output().has("^#.*\n" + name + "=")) << name;
  }
}

BELFRY_RUN_OVER(Sim, Configuration, kRc, kDc, kUd);

}  // namespace
}  // namespace belfry::test
