// UD and DC, whose WQEs carry addresses, and the hosts and links that addresses name.
#include "sim/raw_queue.h"

namespace belfry::sim_test {
namespace {

using mlx5::kGrhSize;
using mlx5::Opcode;

int errno_of(const std::function<void()>& call) try {
  call();
  return 0;
} catch (const std::system_error& error) {
  return error.code().value();
}

struct Datagrams {
  explicit Datagrams(uint8_t gid_index = 0) : address(device.address(1, gid_index)) {
    a.start(address);
    b.start(address);
  }

  ibv_wc send(size_t size, uint32_t qkey = kQkey) {
    const auto ah = own(ibv_create_ah(device.pd.get(), &address), ibv_destroy_ah);
    const ibv_wc sent =
        a.run({.local = {source.part(0, size)}, .ah = ah.get(), .qpn = b.number(), .qkey = qkey});
    settle();
    return sent;
  }

  Device device;
  ibv_ah_attr address;
  Memory source{device, 5000, 1};
  Memory target{device, 5000};
  Qp a{device, {.kind = Kind::kUd}};
  Qp b{device, {.kind = Kind::kUd}};
};

class Ud : public SimTest, public Datagrams {};

TEST_F(Ud, APayloadFollowsTheRoomForAGrh) {
  b.post_receive({target.all()});
  address.sl = 3;
  send(4096);
  const ibv_wc received = b.cq().next();
  EXPECT_EQ(received.byte_len, kGrhSize + 4096);
  EXPECT_EQ(received.src_qp, a.number());
  EXPECT_EQ(received.slid, address.dlid);
  EXPECT_EQ(received.sl, 3);
  EXPECT_EQ(received.wc_flags & IBV_WC_GRH, 0);
  EXPECT_EQ(target.copy(0, kGrhSize), Bytes(kGrhSize));
  EXPECT_EQ(target.copy(kGrhSize, 4096), source.copy(0, 4096));
}

TEST_F(Ud, WhatCannotBeDeliveredIsDroppedInSilence) {
  const uint64_t dropped = counter("datagrams_dropped");
  EXPECT_EQ(send(8).status, IBV_WC_SUCCESS);
  b.post_receive({target.all()});
  EXPECT_EQ(send(8, kQkey + 1).status, IBV_WC_SUCCESS);
  EXPECT_EQ(counter("datagrams_dropped") - dropped, 2);
  ++address.dlid;
  EXPECT_EQ(send(8).status, IBV_WC_SUCCESS);
  EXPECT_FALSE(b.cq().poll());
}

TEST_F(Ud, ASendErrorStopsOnlyTheSendQueue) {
  EXPECT_EQ(send(4097).status, IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(a.state(), IBV_QPS_SQE);
  EXPECT_EQ(send(8).status, IBV_WC_WR_FLUSH_ERR);
  ASSERT_EQ(a.move_to(IBV_QPS_RTS), 0);
  b.post_receive({target.part(0, kGrhSize + 7)});
  EXPECT_EQ(send(8).status, IBV_WC_SUCCESS);
  EXPECT_EQ(b.cq().next().status, IBV_WC_LOC_LEN_ERR);
}

TEST_F(Ud, AControlledQkeyStandsForTheQpsOwnAndCannotBeSet) {
  b.post_receive({target.all()});
  send(8, 1U << 31);
  EXPECT_EQ(b.cq().next().byte_len, kGrhSize + 8);
  ibv_qp_attr attributes{};
  attributes.qkey = 1U << 31 | kQkey;
  EXPECT_EQ(ibv_modify_qp(a.qp.get(), &attributes, IBV_QP_QKEY), EPERM);
  attributes.qkey = kQkey;
  EXPECT_EQ(ibv_modify_qp(a.qp.get(), &attributes, IBV_QP_QKEY), 0);
}

TEST_F(Ud, FaultsLoseRepeatAndReorder) {
  const auto ah = own(ibv_create_ah(device.pd.get(), &address), ibv_destroy_ah);
  add_fault("loss=100%,count=1,quiet; duplicate=1,count=1,quiet; reorder=1,after=1,count=1,quiet");
  for (uint32_t number = 0; number < 5; ++number) {
    b.post_receive({target.all()});
    a.post({.opcode = IBV_WR_SEND_WITH_IMM, .immediate = number, .ah = ah.get(), .qpn = b.number()});
  }
  for (const uint32_t number : {1, 3, 4, 1, 2}) {
    EXPECT_EQ(b.cq().next().imm_data, number);
  }
}

TEST(Roce, TheHeaderOfADatagramLeadsBackToItsSender) {
  isolated({{"LINK", "roce"}, {"HOST", "gids=link-local+ipv4+ipv6/v2"}}, [] {
    constexpr std::array kHeaders{0x0, 0x9, 0x0, 0xa, 0x9};  // a GRH, or UDP in IPv6 or IPv4
    for (const uint8_t index : {0, 1, 2, 3, 4}) {
      Datagrams ud(index);
      ud.b.post_receive({ud.target.all()});
      ud.send(100);
      ibv_wc received = ud.b.cq().next();
      EXPECT_EQ(ud.target.copy(kGrhSize, 100), ud.source.copy(0, 100));
      EXPECT_EQ(received.sl, kHeaders[index]);
      ibv_ah_attr back{};
      auto* grh = reinterpret_cast<ibv_grh*>(ud.target.bytes.data());
      ASSERT_EQ(ibv_init_ah_from_wc(ud.device.context.get(), 1, &received, grh, &back), 0) << int{index};
      EXPECT_EQ(back.grh.sgid_index, index);
      EXPECT_EQ(std::memcmp(&back.grh.dgid, &ud.address.grh.dgid, sizeof(ibv_gid)), 0);
    }
  });
}

TEST(Roce, TheGidTableIsAsGiven) {
  isolated({{"HOST", "b, link=RoCE, gids=empty+192.0.2.1/v2"}}, [] {
    const Device device;
    ibv_gid_entry entry{};
    EXPECT_EQ(ibv_query_gid_ex(device.context.get(), 1, 0, &entry, 0), ENODATA);
    ASSERT_EQ(ibv_query_gid_ex(device.context.get(), 1, 1, &entry, 0), 0);
    EXPECT_EQ(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
    EXPECT_EQ(Bytes(&entry.gid.raw[10], &entry.gid.raw[16]), (Bytes{255, 255, 192, 0, 2, 1}));
    EXPECT_THROW(Qp(device).start(device.address(1, 0), 1), std::system_error);
    ibv_ah_attr from_hole = device.address(1, 1);
    from_hole.grh.sgid_index = 0;
    EXPECT_EQ(errno_of([&] { Qp(device).start(from_hole, 1); }), ENODATA);
  });
}

ibv_wc_status write_between(const Device& device, const QpOptions& from, const QpOptions& to,
                            size_t size = 8) {
  const Memory memory(device, 8192);
  return Pair(device, from, to).a.run(rdma(IBV_WR_RDMA_WRITE, memory.part(0, size), memory, 4096)).status;
}

TEST(Hosts, PartitionKeysMustMatchAndOneBeFull) {
  isolated({{"HOST", "pkeys=0xffff+0x8002+0x0002"}}, [] {
    const Device device;
    EXPECT_EQ(write_between(device, {.pkey_index = 1}, {.pkey_index = 2}), IBV_WC_SUCCESS);
    EXPECT_EQ(write_between(device, {.pkey_index = 2}, {.pkey_index = 2}), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(write_between(device, {.pkey_index = 0}, {.pkey_index = 1}), IBV_WC_RETRY_EXC_ERR);
  });
}

TEST(Hosts, APortDropsPacketsAboveItsMtu) {
  isolated({{"HOST", "ports=2,mtu=4096+1024"}}, [] {
    const Device device;
    EXPECT_EQ(write_between(device, {}, {.port = 2}, 4096), IBV_WC_SUCCESS);
    EXPECT_EQ(write_between(device, {.mtu = IBV_MTU_4096}, {.port = 2, .mtu = IBV_MTU_4096}, 4096),
              IBV_WC_RETRY_EXC_ERR);
  });
}

TEST(Hosts, WithoutWriteCombiningAllQpsShareOneUncachedRegister) {
  isolated({{"HOST", "blueflame=off"}}, [] {
    const Device device;
    const auto register_of = [](const Qp& qp) {
      mlx5dv_qp raw{};
      mlx5dv_obj objects{};
      objects.qp = {qp.qp.get(), &raw};
      EXPECT_EQ(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP), 0);
      return std::pair(raw.bf.reg, raw.bf.size);
    };
    const Pair pair(device);
    EXPECT_EQ(register_of(pair.a), std::pair(register_of(pair.b).first, 0U));
    EXPECT_EQ(write_between(device, {}, {}), IBV_WC_SUCCESS);

    // Before version 60 libmlx5 asks for a BlueFlame page all the same.
    ibv_td_init_attr thread{};
    const Owned<ibv_td> td(ibv_alloc_td(device.context.get(), &thread), ibv_dealloc_td);
    if (!td) {
      EXPECT_EQ(errno, EOPNOTSUPP);
      return;
    }
    ibv_parent_domain_init_attr parent{};
    parent.pd = device.pd.get();
    parent.td = td.get();
    const auto pd = own(ibv_alloc_parent_domain(device.context.get(), &parent), ibv_dealloc_pd);
    EXPECT_EQ(register_of(Qp(device, {.pd = pd.get()})), register_of(pair.a));
  });
}

TEST(Hosts, WithoutAtomicsNoQpMayOfferThem) {
  isolated({{"HOST", "atomics=none"}}, [] {
    const Device device;
    ibv_device_attr attributes{};
    ibv_query_device(device.context.get(), &attributes);
    EXPECT_EQ(attributes.atomic_cap, IBV_ATOMIC_NONE);
    EXPECT_EQ(errno_of([&] { Qp(device).start(device.address(), 1, IBV_QPS_INIT); }), 0);
    EXPECT_EQ(errno_of([&] { Qp(device).start(device.address(), 1, IBV_QPS_RTR); }), EOPNOTSUPP);
    const QpOptions modest{.access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ};
    EXPECT_EQ(write_between(device, modest, modest), IBV_WC_SUCCESS);
  });
}

TEST(Hosts, CanBeSetUpWrong) {
  isolated({{"HOST", "devices=2,state=active+down,max-qps=2,blueflame=off,part=4113"}}, [] {
    const Device first(0);
    EXPECT_EQ(write_between(first, {}, {}), IBV_WC_SUCCESS);
    EXPECT_EQ(write_between(Device(1), {}, {}), IBV_WC_RETRY_EXC_ERR);
    ibv_device_attr attributes{};
    ibv_query_device(first.context.get(), &attributes);
    EXPECT_EQ(attributes.vendor_part_id, 4113);
    const Pair all(first);
    EXPECT_THROW(Qp{first}, std::system_error);
  });
  isolated({{"HOST", "node=denied,iommu=on"}}, [] {
    EXPECT_EQ(access("/dev/infiniband/uverbs0", W_OK), -1);
    EXPECT_EQ(errno, EACCES);
    EXPECT_EQ(access("/sys/class/infiniband/mlx5_0/device/iommu_group/type", R_OK), 0);
  });
  isolated({{"HOST", "node=missing"}}, [] { EXPECT_THROW(Device{}, std::system_error); });
}

class Dc : public SimTest {
 protected:
  Dc() {
    for (const Qp* qp : {&dci, &first, &second}) {
      qp->start(device.address());
    }
  }

  mlx5::ShortAddressVector to(const Qp& dct, uint64_t key = kDcKey, uint32_t flags = 0) const {
    return {mlx5::Be64(key), mlx5::Be32(dct.number() | flags), 0, 0, mlx5::Be16(device.address().dlid)};
  }

  Bytes write_to(const Qp& dct, size_t offset, uint64_t key = kDcKey) const {
    return segments(to(dct, key), remote_segment(target, offset), data_segment(source.part(0, 8)));
  }

  Device device;
  Memory source{device, 100'000, 1};
  Memory target{device, 100'000};
  Srq srq{device};
  Qp dci{device, {.kind = Kind::kDci}};
  Qp first{device, {.kind = Kind::kDct, .srq = &srq}};
  Qp second{device, {.kind = Kind::kDct, .srq = &srq}};
  RawQueue raw{dci};
};

TEST_F(Dc, OneInitiatorServesManyTargets) {
  for (size_t round = 0; round < 20; ++round) {
    srq.post(target.part(round * 1000, 1000), round);
    const Qp& dct = round % 3 == 0 ? first : second;
    const mlx5::DataSegment data = data_segment(source.part(round * 1000, 1000));
    raw.post(Opcode::kSend,
             round % 2 == 0 ? segments(to(dct), data)
                            : segments(to(dct, kDcKey, mlx5::kExtendedAddress), mlx5::GlobalRoute{}, data));
  }
  for (size_t round = 0; round < 20; ++round) {
    EXPECT_EQ(raw.next_syndrome(), 0);
    EXPECT_EQ((round % 3 == 0 ? first : second).cq().next().wr_id, round);
  }
  EXPECT_EQ(target.copy(0, 20'000), source.copy(0, 20'000));
}

TEST_F(Dc, AFailedInitiatorRecoversAndItsTargetNeverNotices) {
  raw.post(Opcode::kWrite, write_to(first, 99'999));
  raw.post(Opcode::kWrite, write_to(second, 0));
  EXPECT_EQ(raw.next_syndrome(), 0x13);
  EXPECT_EQ(raw.next_syndrome(), 0x05);
  EXPECT_EQ(first.state(), IBV_QPS_RTR);
  ASSERT_EQ(dci.move_to(IBV_QPS_RESET), 0);
  dci.start(device.address());
  raw.next = 0;
  raw.post(Opcode::kWrite, write_to(first, 0));
  EXPECT_EQ(raw.next_syndrome(), 0);
  EXPECT_EQ(target.word(), source.word());
}

TEST_F(Dc, AWrongKeyGetsNoAnswer) {
  raw.post(Opcode::kWrite, write_to(first, 0, kDcKey + 1));
  EXPECT_EQ(raw.next_syndrome(), 0x15);
  EXPECT_EQ(target.word(), 0);
}

TEST_F(Dc, ATargetHasOnlyTwoTransitions) {
  EXPECT_EQ(first.move_to(IBV_QPS_ERR), EINVAL);
  EXPECT_EQ(first.move_to(IBV_QPS_RESET), EINVAL);
}

TEST_F(Dc, ATargetGetsNoEventAndNeverAdmitsFailure) {
  const uint64_t fired = counter("faults_fired");
  add_fault("event=qp_fatal,quiet,qpn=" + std::to_string(first.number()));
  EXPECT_TRUE(device.events().empty());
  EXPECT_EQ(counter("faults_fired"), fired);
  add_fault("event=srq_err,quiet");
  EXPECT_EQ(device.events(), std::vector{IBV_EVENT_SRQ_ERR});
  EXPECT_EQ(first.state(), IBV_QPS_RTR);
  raw.post(Opcode::kWrite, write_to(first, 0));
  EXPECT_EQ(raw.next_syndrome(), 0x15);
}

TEST_F(Dc, AnInitiatorHasNoReceivesAndATargetHoldsItsSendCq) {
  const Cq sends(device);
  ibv_qp_init_attr_ex attributes{};
  attributes.send_cq = sends.cq.get();
  attributes.recv_cq = first.cq().cq.get();
  attributes.cap.max_send_wr = attributes.cap.max_recv_sge = 1;
  attributes.qp_type = IBV_QPT_DRIVER;
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
  attributes.pd = device.pd.get();
  mlx5dv_qp_init_attr direct{};
  direct.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
  const auto create = [&](mlx5dv_dc_type type) {
    direct.dc_init_attr.dc_type = type;
    return own(mlx5dv_create_qp(device.context.get(), &attributes, &direct), ibv_destroy_qp);
  };
  EXPECT_EQ(errno_of([&] { create(MLX5DV_DCTYPE_DCI); }), EINVAL);
  attributes.srq = srq.srq.get();
  const auto dct = create(MLX5DV_DCTYPE_DCT);
  EXPECT_EQ(ibv_destroy_cq(sends.cq.get()), EBUSY);
}

}  // namespace
}  // namespace belfry::sim_test
