#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <csignal>
#include <fstream>
#include <thread>

#include "sim/rig.h"

namespace belfry::sim_test {
namespace {

using namespace std::chrono_literals;

struct Card {
  ibv_ah_attr address;
  uint32_t qpn;
  uint64_t memory;
  uint32_t rkey;
};

class Socket {
 public:
  Socket() { socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends_.data()); }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() {
    close(ends_[0]);
    close(ends_[1]);
  }

  // Connects `qp` to the other end's, and returns when that is connected too.
  Card connect(int end, const Device& device, const Qp& qp, const Memory& memory, uint8_t gid_index) const {
    const Card own{device.address(1, gid_index), qp.number(), memory.address(), memory.mr->rkey};
    const Card other = trade(end, own);
    qp.start(other.address, other.qpn);
    trade(end, own);
    return other;
  }

 private:
  Card trade(int end, Card card) const {
    const timeval patience{30, 0};
    setsockopt(ends_[end], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    if (send(ends_[end], &card, sizeof(card), 0) < 0 ||
        TEMP_FAILURE_RETRY(recv(ends_[end], &card, sizeof(card), 0)) < 0) {
      throw std::runtime_error("the other process does not answer");
    }
    return card;
  }

  std::array<int, 2> ends_{};
};

// A connection to a process that makes no call at all once it is connected.
struct Remote {
  explicit Remote(Settings settings = {}, uint8_t gid_index = 0)
      : child(settings,
              [&] {
                setenv("BELFRY_SIM_STEP", "auto", 1);
                const Device far_device;
                const Memory far_memory(far_device, kSize);
                const Qp far_qp(far_device);
                socket.connect(1, far_device, far_qp, far_memory, gid_index);
                while (true) {
                  pause();
                }
              }),
        card(socket.connect(0, device, qp, source, gid_index)) {}

  Request request(ibv_wr_opcode opcode, const Memory& local) const {
    return {.opcode = opcode, .local = {local.all()}, .remote = card.memory, .rkey = card.rkey};
  }

  ibv_wc_status write() const { return qp.run(request(IBV_WR_RDMA_WRITE, source)).status; }

  void expect_written() const {
    const Memory back(device, kSize);
    EXPECT_EQ(qp.run(request(IBV_WR_RDMA_READ, back)).status, IBV_WC_SUCCESS);
    EXPECT_TRUE(back.bytes == source.bytes);
  }

  static constexpr size_t kSize = 2 << 20;
  Socket socket;
  Child child;
  Device device;
  Memory source{device, kSize, 1};
  Qp qp{device};
  Card card;
};

TEST(Processes, ASleepingPeerIsServedByItsAdapter) {
  const Remote remote({{"HOST", "b"}});
  EXPECT_NE(remote.card.address.dlid, remote.device.address().dlid);
  EXPECT_EQ(remote.write(), IBV_WC_SUCCESS);
  remote.expect_written();
}

TEST(Processes, AStoppedPeerIsNotDeadAndHoldsUpNoOther) {
  const Remote stopped;
  const Remote other;
  stopped.child.signal(SIGSTOP);
  stopped.qp.post(stopped.request(IBV_WR_RDMA_WRITE, stopped.source));
  // Some hundred times the QP's timeout.
  for (const auto end = std::chrono::steady_clock::now() + 50ms; std::chrono::steady_clock::now() < end;) {
    ASSERT_EQ(other.write(), IBV_WC_SUCCESS);
  }
  EXPECT_FALSE(stopped.qp.cq().poll());
  stopped.child.signal(SIGCONT);
  EXPECT_EQ(stopped.qp.cq().next().status, IBV_WC_SUCCESS);
  stopped.expect_written();
}

TEST(Processes, DatagramsToAStoppedPeerDoNotBlockTheirQp) {
  const Remote stopped;
  stopped.child.signal(SIGSTOP);
  const Qp ud(stopped.device, {.kind = Kind::kUd});
  ibv_ah_attr address = stopped.card.address;
  ud.start(address);
  const auto ah = own(ibv_create_ah(stopped.device.pd.get(), &address), ibv_destroy_ah);
  const uint64_t lost = counter("packets_lost");
  for (int count = 0; count < 1000; ++count) {
    ASSERT_EQ(ud.run({.ah = ah.get(), .qpn = stopped.card.qpn}).status, IBV_WC_SUCCESS);
  }
  EXPECT_GT(counter("packets_lost"), lost);
}

TEST(Processes, AKilledPeerTimesOutAndItsSuccessorWorks) {
  for (int round = 0; round < 3; ++round) {
    Remote remote;
    ASSERT_EQ(remote.write(), IBV_WC_SUCCESS);
    remote.child.signal(SIGSTOP);
    remote.qp.post(remote.request(IBV_WR_RDMA_WRITE, remote.source));
    settle();
    remote.child.signal(SIGKILL);
    EXPECT_EQ(remote.qp.cq().next().status, IBV_WC_RETRY_EXC_ERR);
  }
}

TEST(Processes, FabricsAreApart) {
  const Remote remote({{"FABRIC", std::string(std::getenv("BELFRY_SIM_FABRIC")) + " other"}});
  EXPECT_NE(remote.card.address.grh.dgid.global.subnet_prefix,
            remote.device.address().grh.dgid.global.subnet_prefix);
  EXPECT_EQ(remote.write(), IBV_WC_RETRY_EXC_ERR);
}

TEST(Processes, OnlyRoutableRoceV2CrossesSubnets) {
  isolated({{"LINK", "roce"}}, [] {
    for (const uint8_t index : {0, 1, 2, 3}) {
      EXPECT_EQ(Remote({{"HOST", "b"}}, index).write(), IBV_WC_SUCCESS);
      EXPECT_EQ(Remote({{"HOST", "b,subnet=1"}}, index).write(),
                index == 3 ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
    }
  });
}

TEST(Processes, ARouterDropsADatagramOnItsLastHop) {
  isolated({{"LINK", "roce"}}, [] {
    const Remote remote({{"HOST", "b,subnet=1"}}, 3);
    const Qp ud(remote.device, {.kind = Kind::kUd});
    ibv_ah_attr address = remote.card.address;
    ud.start(address);
    for (const uint8_t hop_limit : {0, 1, 2}) {
      address.grh.hop_limit = hop_limit;
      const auto ah = own(ibv_create_ah(remote.device.pd.get(), &address), ibv_destroy_ah);
      const uint64_t lost = counter("packets_lost");
      ud.run({.ah = ah.get(), .qpn = remote.card.qpn});
      EXPECT_EQ(counter("packets_lost") - lost, hop_limit < 2 ? 1 : 0);
    }
  });
}

TEST(Processes, AForkedChildIsRefusedAndTheParentUnharmed) {
  const Remote remote;
  remote.qp.post(remote.request(IBV_WR_RDMA_WRITE, remote.source));
  step();
  isolated({}, [&] {
    EXPECT_EQ(ibv_destroy_qp(remote.qp.qp.get()), EBADF);
    EXPECT_EQ(ibv_close_device(remote.device.context.get()), 0);
  });
  EXPECT_EQ(std::system("true"), 0);
  EXPECT_EQ(remote.qp.cq().next().status, IBV_WC_SUCCESS);
  remote.expect_written();
}

TEST(Processes, TheAdapterMovesWithoutAnyCallAndThenRests) {
  isolated({{"STEP", "auto"}}, [] {
    const Device device;
    const auto channel = own(ibv_create_comp_channel(device.context.get()), ibv_destroy_comp_channel);
    const Cq cq(device, 15, channel.get());
    const Pair pair(device, {.cq = &cq});
    ibv_req_notify_cq(cq.cq.get(), 0);
    pair.a.post({});
    pair.b.post_receive({});
    ibv_cq* which = nullptr;
    void* context = nullptr;
    alarm(30);
    ASSERT_EQ(ibv_get_cq_event(channel.get(), &which, &context), 0);
    ibv_ack_cq_events(which, 1);

    rusage before{};
    rusage after{};
    getrusage(RUSAGE_SELF, &before);
    const auto start = std::chrono::steady_clock::now();
    std::this_thread::sleep_for(200ms);
    getrusage(RUSAGE_SELF, &after);
    EXPECT_LT(after.ru_nvcsw - before.ru_nvcsw, 20 + (std::chrono::steady_clock::now() - start) / 4ms);
  });
}

// The fabric's folder, as the simulated sysfs gives it away.
std::string fabric_folder() {
  const std::unique_ptr<char, void (*)(void*)> path(realpath("/sys/class/infiniband", nullptr), std::free);
  const std::string text = path.get();
  return text.substr(0, text.find("/hosts/"));
}

TEST(Processes, AFabricLeavesNothingBehind) {
  for (const bool killed : {false, true}) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    Child child({{"FABRIC", std::string(std::getenv("BELFRY_SIM_FABRIC")) + " short-lived"}}, [&] {
      const Device device;
      dprintf(ends[1], "%s", fabric_folder().c_str());
      if (killed) {
        raise(SIGKILL);
      }
    });
    child.wait();
    close(ends[1]);
    std::array<char, 256> folder{};
    ASSERT_GT(read(ends[0], folder.data(), folder.size() - 1), 0);
    close(ends[0]);
    if (killed) {
      isolated({}, [] { const Device device; });
    }
    EXPECT_NE(access(folder.data(), F_OK), 0) << folder.data();
  }
}

TEST(Processes, AFabricIsItsUsersAlone) {
  const Device device;
  const std::string folder = fabric_folder();
  for (const std::string& path : {folder + "/..", folder, folder + "/directory"}) {
    struct stat status{};
    ASSERT_EQ(stat(path.c_str(), &status), 0);
    EXPECT_EQ(status.st_uid, geteuid());
    EXPECT_EQ(status.st_mode & (S_IRWXG | S_IRWXO), 0);
  }
  std::ifstream segments("/proc/sysvipc/shm");
  unsigned inboxes = 0;
  for (std::string line; std::getline(segments, line);) {
    unsigned mode = 0;
    if (int creator = 0;
        std::sscanf(line.c_str(), "%*d %*d %o %*u %d", &mode, &creator) == 2 && creator == getpid()) {
      EXPECT_EQ(mode & ACCESSPERMS, S_IRUSR | S_IWUSR);
      ++inboxes;
    }
  }
  EXPECT_EQ(inboxes, 1);
}

}  // namespace
}  // namespace belfry::sim_test
