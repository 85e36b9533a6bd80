#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <set>

#include "sim/rig.h"

namespace belfry::sim_test {
namespace {

using Events = std::vector<ibv_event_type>;

class Objects : public SimTest {
 protected:
  void write_once(const Qp& qp) const { qp.post(rdma(IBV_WR_RDMA_WRITE, memory.part(0, 8), memory, 8)); }

  int errno_of_registering(void* address, size_t size, int access) const {
    const Owned<ibv_mr> mr(ibv_reg_mr(device.pd.get(), address, size, access), ibv_dereg_mr);
    return mr ? 0 : errno;
  }

  Device device;
  Memory memory{device, 4096, 1};
};

class Channel : public Objects {
 protected:
  Channel() { fcntl(channel->fd, F_SETFL, O_NONBLOCK); }

  unsigned take_events() const {
    settle();
    unsigned count = 0;
    ibv_cq* which = nullptr;
    for (void* context = nullptr; ibv_get_cq_event(channel.get(), &which, &context) == 0; ++count) {
      ibv_ack_cq_events(which, 1);
    }
    return count;
  }

  Owned<ibv_comp_channel> channel =
      own(ibv_create_comp_channel(device.context.get()), ibv_destroy_comp_channel);
  Cq sends{device, 63, channel.get()};
  Cq receives{device, 63, channel.get()};
  Pair pair{device, {.cq = &sends}, {.cq = &receives}};
};

TEST_F(Objects, StatesNeedTheirAttributesAndNoOthers) {
  const Qp qp(device);
  EXPECT_EQ(qp.move_to(IBV_QPS_RTS), EINVAL);
  EXPECT_EQ(qp.move_to(IBV_QPS_ERR), EINVAL);
  EXPECT_EQ(qp.move_to(IBV_QPS_INIT), EINVAL);
  constexpr int kInit = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS;
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = 2;
  EXPECT_EQ(ibv_modify_qp(qp.qp.get(), &attributes, kInit), EINVAL);
  attributes.port_num = 1;
  EXPECT_EQ(ibv_modify_qp(qp.qp.get(), &attributes, kInit | IBV_QP_QKEY), EINVAL);
  EXPECT_EQ(qp.state(), IBV_QPS_RESET);
  EXPECT_EQ(ibv_modify_qp(qp.qp.get(), &attributes, kInit), 0);
  EXPECT_EQ(qp.state(), IBV_QPS_INIT);
}

TEST_F(Objects, WhatIsInUseCannotBeDestroyed) {
  const uint64_t before = counter("live_objects");
  {
    const Srq srq(device);
    const Qp qp(device, {.srq = &srq});
    EXPECT_EQ(ibv_destroy_cq(qp.cq().cq.get()), EBUSY);
    EXPECT_EQ(ibv_destroy_srq(srq.srq.get()), EBUSY);
    EXPECT_EQ(ibv_dealloc_pd(device.pd.get()), EBUSY);
    EXPECT_EQ(counter("live_objects"), before + 3);
  }
  EXPECT_EQ(counter("live_objects"), before);
}

TEST_F(Objects, RegistrationChecksAndFaultsInItsPages) {
  constexpr size_t kSize = 4 << 12;
  auto* pages =
      static_cast<char*>(mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  EXPECT_EQ(errno_of_registering(pages, kSize, IBV_ACCESS_REMOTE_WRITE), EINVAL);
  EXPECT_EQ(errno_of_registering(pages, 0, kAllAccess), EINVAL);
  EXPECT_EQ(errno_of_registering(pages, kSize, kAllAccess), 0);
  std::array<unsigned char, 4> resident{};
  mincore(pages, kSize, resident.data());
  EXPECT_EQ(resident[0] & 1, 1);
  mprotect(pages, kSize, PROT_READ);
  EXPECT_EQ(errno_of_registering(pages, kSize, IBV_ACCESS_REMOTE_READ), 0);
  EXPECT_EQ(errno_of_registering(pages, kSize, kAllAccess), EFAULT);
  munmap(pages, kSize);
  EXPECT_EQ(errno_of_registering(pages, kSize, 0), EFAULT);
}

TEST_F(Objects, MemoryMayBeUnmappedWhileItIsRegistered) {
  constexpr uint32_t kSize = 1 << 16;
  void* pages = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const auto mr = own(ibv_reg_mr(device.pd.get(), pages, kSize, kAllAccess), ibv_dereg_mr);
  const ibv_sge buffer{reinterpret_cast<uintptr_t>(pages), kSize, mr->lkey};
  const Pair pair(device);
  pair.b.post_receive({buffer});
  munmap(pages, kSize);
  EXPECT_EQ(pair.a.run({.local = {buffer}}).status, IBV_WC_SUCCESS);
  EXPECT_EQ(pair.b.cq().next().byte_len, kSize);
  EXPECT_NE(msync(pages, 1, MS_ASYNC), 0) << "the page is unmapped again";
}

TEST_F(Objects, AFreedKeyGoesToTheNextRegionOfItsSizeClass) {
  const uint32_t freed = Memory(device, 8).mr->rkey;
  const Memory larger(device, 1 << 20);
  const Memory next(device, 4000);
  const Memory after_that(device, 8);
  EXPECT_EQ(next.mr->rkey, freed);
  EXPECT_EQ((std::set{larger.mr->rkey, next.mr->rkey, after_that.mr->rkey}).size(), 3);
}

TEST_F(Objects, ARegionMayHaveAnAddressOfItsOwn) {
  const uint64_t iova = memory.address() % 4096;
  const auto mr =
      own(ibv_reg_mr_iova(device.pd.get(), memory.bytes.data(), 64, iova, kAllAccess), ibv_dereg_mr);
  const Pair pair(device);
  pair.a.run(
      {.opcode = IBV_WR_RDMA_READ, .local = {memory.part(800, 8)}, .remote = iova + 8, .rkey = mr->rkey});
  EXPECT_EQ(memory.word(100), memory.word(1));
}

TEST_F(Objects, TheLockedMemoryLimitCountsQueuesToo) {
  isolated({{"HOST", "memlock=rlimit"}}, [] {
    const rlimit limit{64 << 10, 64 << 10};
    setrlimit(RLIMIT_MEMLOCK, &limit);
    const Device limited;
    EXPECT_THROW(Memory(limited, 65 << 10), std::system_error);
    const Memory fits(limited, 40 << 10);
    EXPECT_THROW(Cq(limited, 511), std::system_error);
    EXPECT_NO_THROW(Cq(limited, 63));
  });
}

TEST_F(Objects, NewRightsPinNothingTwice) {
  isolated({{"HOST", "memlock=1m"}}, [] {
    const Device limited;
    const Memory source(limited, 8, 1);
    const Memory target(limited, 600 << 10, 0, IBV_ACCESS_LOCAL_WRITE);
    const Request write = rdma(IBV_WR_RDMA_WRITE, source.all(), target);
    EXPECT_EQ(Pair(limited).a.run(write).status, IBV_WC_REM_ACCESS_ERR);
    const uint64_t pinned = counter("pinned_bytes");
    ASSERT_EQ(ibv_rereg_mr(target.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kAllAccess), 0);
    EXPECT_EQ(counter("pinned_bytes"), pinned);
    EXPECT_EQ(Pair(limited).a.run(write).status, IBV_WC_SUCCESS);
    EXPECT_EQ(target.copy(0, 8), source.bytes);
  });
}

TEST_F(Objects, AnSrqServesItsQpsAndWarnsAtItsLimit) {
  const Srq srq(device, 7);
  const Cq cq(device);
  const Pair one(device, {}, {.srq = &srq, .cq = &cq});
  const Pair two(device, {}, {.srq = &srq, .cq = &cq});
  const Memory target(device, 400);
  for (uint64_t id = 0; id < 4; ++id) {
    srq.post(target.part(id * 100, 100), id);
  }
  for (size_t round = 0; round < 100; ++round) {
    const Pair& pair = round % 3 == 0 ? one : two;
    pair.a.run({.local = {memory.part(round, 100)}});
    const ibv_wc received = cq.next();
    ASSERT_EQ(received.qp_num, pair.b.number());
    ASSERT_EQ(target.copy(received.wr_id * 100, 100), memory.copy(round, 100));
    srq.post(target.part(received.wr_id * 100, 100), received.wr_id);
  }
  ibv_srq_attr limit{0, 0, 3};
  ASSERT_EQ(ibv_modify_srq(srq.srq.get(), &limit, IBV_SRQ_LIMIT), 0);
  one.a.run({});
  EXPECT_EQ(device.events(), Events{});
  one.a.run({});
  one.a.run({});
  one.b.move_to(IBV_QPS_ERR);
  EXPECT_EQ(device.events(), (Events{IBV_EVENT_SRQ_LIMIT_REACHED, IBV_EVENT_QP_LAST_WQE_REACHED}));
}

TEST_F(Objects, ADestroyedQpTakesItsUnreadEventsAlong) {
  const Srq srq(device);
  const Cq cq(device);
  std::vector<Qp> qps;
  qps.reserve(4500);  // more events than a pipe holds
  while (qps.size() < 4500) {
    qps.emplace_back(device, QpOptions{.srq = &srq, .cq = &cq, .depth = 1})
        .start(device.address(), 1, IBV_QPS_INIT);
    qps.back().move_to(IBV_QPS_ERR);
  }
  qps.front().qp.reset();
  qps.back().qp.reset();
  size_t events = 0;
  EXPECT_TRUE(eventually([&] { return (events += device.events().size()) >= qps.size() - 2; }));
  EXPECT_EQ(events + device.events().size(), qps.size() - 2);
}

TEST_F(Objects, AnOverrunBreaksTheCqAndItsQps) {
  const Cq cq(device, 3);
  const Pair pair(device, {.cq = &cq});
  for (int count = 0; count < 4; ++count) {
    write_once(pair.a);
  }
  EXPECT_EQ(device.events(), Events{});
  write_once(pair.a);
  EXPECT_EQ(device.events(), (Events{IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL}));
  EXPECT_EQ(pair.a.state(), IBV_QPS_ERR);
}

TEST_F(Objects, AResizedCqKeepsItsEntries) {
  const Cq cq(device, 3);
  const Pair pair(device, {.cq = &cq});
  for (uint64_t id = 0; id < 12; ++id) {
    pair.a.post({.opcode = IBV_WR_RDMA_WRITE, .id = id});
    settle();
    ASSERT_TRUE(id != 1 || ibv_resize_cq(cq.cq.get(), 15) == 0);
  }
  for (uint64_t id = 0; id < 12; ++id) {
    EXPECT_EQ(cq.next().wr_id, id);
  }
}

TEST_F(Channel, EachArmGivesOneEvent) {
  for (int round = 0; round < 6; ++round) {
    ibv_req_notify_cq(sends.cq.get(), 0);
    ibv_req_notify_cq(receives.cq.get(), 0);
    EXPECT_EQ(take_events(), 0);
    write_once(pair.a);
    write_once(pair.a);
    EXPECT_EQ(take_events(), 1);
    sends.next();
    sends.next();
  }
}

TEST_F(Channel, AnArmDoorbellMustNameItsCqAndRepeatTheRecord) {
  mlx5dv_cq raw{};
  mlx5dv_obj objects{};
  objects.cq = {sends.cq.get(), &raw};
  ASSERT_EQ(mlx5dv_init_obj(&objects, MLX5DV_OBJ_CQ), 0);
  const auto arm = [&](uint64_t request, uint32_t cqn) {
    raw.dbrec[1] = 0;
    static_cast<volatile uint64_t*>(raw.cq_uar)[4] = htobe64(request << 32 | cqn);
    return take_events();
  };
  write_once(pair.a);
  EXPECT_EQ(arm(0, htobe32(raw.cqn)), 0);
  EXPECT_EQ(arm(1, raw.cqn), 0);
  EXPECT_EQ(arm(0, raw.cqn), 1);
}

TEST_F(Channel, AnArmBehindUnreadEntriesFiresAtOnce) {
  write_once(pair.a);
  EXPECT_EQ(take_events(), 0);
  ibv_req_notify_cq(sends.cq.get(), 0);
  EXPECT_EQ(take_events(), 1);
}

TEST_F(Channel, ASolicitedArmWaitsForASolicitedMessageOrAnError) {
  for (int count = 0; count < 3; ++count) {
    pair.b.post_receive({memory.all()});
  }
  ibv_req_notify_cq(receives.cq.get(), 1);
  pair.a.run({});
  EXPECT_EQ(take_events(), 0);
  pair.a.run({.flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED});
  EXPECT_EQ(take_events(), 1);
  receives.next();
  receives.next();
  ibv_req_notify_cq(receives.cq.get(), 1);
  EXPECT_EQ(take_events(), 0);
  pair.b.move_to(IBV_QPS_ERR);
  EXPECT_EQ(take_events(), 1);
}

}  // namespace
}  // namespace belfry::sim_test
