#include <algorithm>
#include <chrono>
#include <random>

#include "sim/raw_queue.h"

namespace belfry::sim_test {
namespace {

using mlx5::Be32;
using mlx5::Be64;
using mlx5::Opcode;
using Events = std::vector<ibv_event_type>;

class Rc : public SimTest {
 protected:
  Device device;
  Memory source{device, 300'000, 1};
  Memory target{device, 300'000};
  Pair pair{device};
  const Qp& a = pair.a;
  const Qp& b = pair.b;
};

void expect_failure(const ibv_wc& completion, ibv_wc_status status, uint32_t vendor) {
  EXPECT_EQ(completion.status, status);
  EXPECT_EQ(completion.vendor_err, vendor);
}

TEST_F(Rc, SendsGatherAndScatterAtEverySize) {
  for (const size_t size : {2, 31, 32, 33, 64, 65, 4097, 32768, 32769, 299'000}) {
    std::ranges::fill(target.bytes, 0);
    b.post_receive({target.part(0, 1), target.part(1, 299'999)}, size);
    const ibv_wc sent = a.run({.opcode = IBV_WR_SEND_WITH_IMM,
                               .local = {source.part(0, size / 2), source.part(size / 2, size - size / 2)},
                               .immediate = 77});
    EXPECT_EQ(sent.status, IBV_WC_SUCCESS);
    const ibv_wc received = b.cq().next();
    EXPECT_EQ(received.byte_len, size);
    EXPECT_EQ(received.wr_id, size);
    EXPECT_EQ(received.imm_data, 77);
    EXPECT_EQ(target.copy(0, size), source.copy(0, size));
    EXPECT_EQ(target.bytes[size], 0);
  }
}

TEST_F(Rc, WritesAndReadsLongerThanALane) {
  const Memory big(device, 3 << 20, 2);
  const Memory middle(device, 3 << 20);
  const Memory back(device, 3 << 20);
  EXPECT_EQ(a.run(rdma(IBV_WR_RDMA_WRITE, big.all(), middle)).status, IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(rdma(IBV_WR_RDMA_READ, back.all(), middle)).byte_len, big.bytes.size());
  EXPECT_TRUE(back.bytes == big.bytes);
}

TEST_F(Rc, WriteWithImmediateTakesAReceive) {
  b.post_receive({});
  Request request = rdma(IBV_WR_RDMA_WRITE_WITH_IMM, source.all(), target);
  request.immediate = 5;
  a.run(request);
  const ibv_wc received = b.cq().next();
  EXPECT_EQ(received.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_EQ(received.byte_len, source.bytes.size());
  EXPECT_TRUE(target.bytes == source.bytes);
}

TEST_F(Rc, AtomicsWorkInHostOrder) {
  target.word() = 0xff;
  Request request = rdma(IBV_WR_ATOMIC_FETCH_AND_ADD, source.part(0, 8), target);
  request.operand = 1;
  a.run(request);
  EXPECT_EQ(source.word(), 0xff);
  request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
  request.swap = 9;
  a.run(request);
  EXPECT_EQ(target.word(), 0x100);
  request.operand = 0x100;
  a.run(request);
  EXPECT_EQ(source.word(), 0x100);
  EXPECT_EQ(target.word(), 9);
}

TEST_F(Rc, MaskedAtomicsKeepToTheirBits) {
  RawQueue raw(a);
  target.word() = 0x1111'1111'00ff'ffff;
  const mlx5::MaskedFetchAdd<uint32_t> add{Be32(0x0101), Be32(0x80)};
  raw.post(Opcode::kMaskedFetchAdd, segments(remote_segment(target), add, data_segment(source.part(0, 4))),
           mlx5::kSignalled, mlx5::kMasked32);
  ASSERT_EQ(raw.next_syndrome(), 0);
  EXPECT_EQ(target.word(), 0x1111'1111'0100'0000);
  EXPECT_EQ(be32toh(source.word()), 0x00ff'ffff);

  const mlx5::MaskedCompareSwap<uint64_t> swap{Be64(UINT64_MAX), Be64(0x11ULL << 56), Be64(0xf0),
                                               Be64(0xffULL << 56)};
  raw.post(Opcode::kMaskedCompareSwap,
           segments(remote_segment(target), swap, data_segment(source.part(0, 8))), mlx5::kSignalled,
           mlx5::kMasked64);
  ASSERT_EQ(raw.next_syndrome(), 0);
  EXPECT_EQ(target.word(), 0x1111'1111'0100'00f0);
  EXPECT_EQ(source.word(), 0x1111'1111'0100'0000);
}

TEST_F(Rc, RandomTrafficCrossesTheRingsEndAndTheCountersWrap) {
  std::minstd_rand random(1);
  Bytes expected = target.bytes;
  for (int burst = 0; burst < 3000; ++burst) {
    for (int count = 1; count <= 24; ++count) {
      const size_t size = 1 + random() % 200;
      const size_t from = random() % 1000;
      const size_t to = random() % 1000;
      Request request = rdma(IBV_WR_RDMA_WRITE, source.part(from, size), target, to);
      request.flags = (count == 24 ? IBV_SEND_SIGNALED : 0) | (random() % 2 == 0 ? IBV_SEND_INLINE : 0);
      a.post(request);
      std::memcpy(&expected[to], &source.bytes[from], size);
    }
    ASSERT_EQ(a.cq().next().status, IBV_WC_SUCCESS);
    ASSERT_EQ(std::memcmp(expected.data(), target.bytes.data(), 1200), 0);
  }
}

TEST_F(Rc, NoWorkStartsWithoutADoorbellAndBuffersAreReadWhenItDoes) {
  RawQueue raw(a);
  const Bytes wqe =
      raw.write(Opcode::kWrite, segments(remote_segment(target), data_segment(source.part(0, 8))));
  raw.write_record();
  EXPECT_EQ(step(), 0);
  raw.ring(wqe);
  source.word() = 42;
  EXPECT_EQ(raw.poll(), nullptr);
  EXPECT_EQ(raw.next_syndrome(), 0);
  EXPECT_EQ(target.word(), 42);
}

TEST_F(Rc, ANopCompletesAfterWhatCameBefore) {
  RawQueue raw(a);
  raw.post(Opcode::kSend, {}, 0);
  raw.post(Opcode::kNop);
  settle();
  EXPECT_EQ(raw.poll(), nullptr);
  b.post_receive({target.all()});
  const mlx5::Cqe& cqe = raw.next_cqe();
  EXPECT_EQ(cqe.wqe_opcode(), Opcode::kNop);
  EXPECT_EQ(cqe.wqe_counter.get(), 1);
  EXPECT_EQ(cqe.qpn(), a.number());
}

TEST_F(Rc, OnlyAnErrorCqeHasASyndrome) {
  RawQueue raw(a);
  raw.post(Opcode::kNop);
  const mlx5::Cqe& cqe = raw.next_cqe();
  EXPECT_FALSE(cqe.is_error());
  EXPECT_NE(cqe.syndrome, mlx5::Syndrome{}) << "it is part of a timestamp";
}

TEST_F(Rc, EveryDoorbellOnASharedRegisterIsHeard) {
  ibv_td_init_attr thread{};
  const auto td = own(ibv_alloc_td(device.context.get(), &thread), ibv_dealloc_td);
  ibv_parent_domain_init_attr parent{};
  parent.pd = device.pd.get();
  parent.td = td.get();
  const auto pd = own(ibv_alloc_parent_domain(device.context.get(), &parent), ibv_dealloc_pd);
  const Cq cq(device);
  std::vector<Pair> pairs;
  pairs.reserve(300);
  while (pairs.size() < 300) {
    pairs.emplace_back(device, QpOptions{.cq = &cq, .pd = pd.get(), .depth = 2},
                       QpOptions{.cq = &cq, .depth = 2});
  }
  for (size_t index = 0; index < pairs.size(); ++index) {
    pairs[index].a.post(rdma(IBV_WR_RDMA_WRITE, source.part(index, 1), target, index));
  }
  settle();
  EXPECT_EQ(target.copy(0, pairs.size()), source.copy(0, pairs.size()));
}

TEST_F(Rc, SmallPayloadsLandInTheCqe) {
  for (const uint16_t entry_size : {64, 128}) {
    // libmlx5 44 copies a read's 64 scattered bytes from the wrong place.
    const bool scatters_reads = entry_size == 64;
    const Cq sends(device, 15, nullptr, entry_size);
    const Cq receives(device, 15, nullptr, entry_size);
    const Pair small(device, {.cq = &sends, .signals_all = scatters_reads}, {.cq = &receives});
    const size_t most = entry_size / 2;
    for (const size_t size : {most, most + 1}) {
      const uint64_t before = counter("scattered_cqes");
      small.b.post_receive({target.part(0, 100)});
      small.a.run({.local = {source.part(size, size)}});
      receives.next();
      small.a.run(rdma(IBV_WR_RDMA_READ, target.part(100, size), source, size));
      EXPECT_EQ(target.copy(0, size), source.copy(size, size));
      EXPECT_EQ(target.copy(100, size), source.copy(size, size));
      EXPECT_EQ(counter("scattered_cqes") - before, size > most ? 0 : 1 + static_cast<int>(scatters_reads));
    }
  }
}

TEST_F(Rc, AnEmptyWriteNeedsNoKey) {
  EXPECT_EQ(a.run({.opcode = IBV_WR_RDMA_WRITE, .remote = 1, .rkey = 2}).status, IBV_WC_SUCCESS);
}

TEST_F(Rc, ARefusedAccessFailsBothEndsAndFlushesTheRest) {
  b.post_receive({target.all()});
  a.post(rdma(IBV_WR_RDMA_WRITE, source.part(0, 8), target));
  a.post(rdma(IBV_WR_RDMA_WRITE, source.part(0, 9), target, target.bytes.size() - 8));
  Request unsignalled = rdma(IBV_WR_RDMA_WRITE, source.part(0, 8), target, 8);
  unsignalled.flags = 0;
  a.post(unsignalled);
  EXPECT_EQ(a.cq().next().status, IBV_WC_SUCCESS);
  expect_failure(a.cq().next(), IBV_WC_REM_ACCESS_ERR, 0x88);
  expect_failure(a.cq().next(), IBV_WC_WR_FLUSH_ERR, 0xf9);
  EXPECT_EQ(b.cq().next().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(target.word(1), 0);
  EXPECT_EQ(target.bytes.back(), 0);
  EXPECT_EQ(b.state(), IBV_QPS_ERR);
  EXPECT_EQ(device.events(), Events{IBV_EVENT_QP_ACCESS_ERR});
  EXPECT_EQ(a.run(unsignalled).status, IBV_WC_WR_FLUSH_ERR);
  b.post_receive({target.all()});
  EXPECT_EQ(b.cq().next().status, IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Rc, AKeyThatGoesInTheMiddleOfAReadFailsBothEnds) {
  // Only in chaos does a step leave work undone.
  isolated({{"CHAOS", "1"}}, [] {
    const Device slow;
    const Pair ends(slow);
    Memory big(slow, 3 << 20, 2);
    Memory back(slow, 3 << 20);
    ends.a.post(rdma(IBV_WR_RDMA_READ, back.all(), big));
    ASSERT_TRUE(eventually([&] { return back.word() != 0; }));
    big.mr.reset();
    expect_failure(ends.a.cq().next(), IBV_WC_REM_ACCESS_ERR, 0x88);
    EXPECT_EQ(ends.b.state(), IBV_QPS_ERR);
    EXPECT_EQ(slow.events(), Events{IBV_EVENT_QP_ACCESS_ERR});
  });
}

TEST_F(Rc, EachViolationHasItsSyndrome) {
  const Memory read_only(device, 64, 3, IBV_ACCESS_REMOTE_READ);
  const Device other_device;
  const Memory foreign(other_device, 64);
  Memory gone(device, 64);
  const Request stale = rdma(IBV_WR_RDMA_READ, target.part(0, 8), gone);
  gone.mr.reset();
  struct Case {
    Request request;
    ibv_wc_status status;
    uint32_t vendor;
  };
  for (const Case& one : std::initializer_list<Case>{
           {stale, IBV_WC_REM_ACCESS_ERR, 0x88},
           {rdma(IBV_WR_RDMA_WRITE, source.part(0, 8), read_only), IBV_WC_REM_ACCESS_ERR, 0x88},
           {rdma(IBV_WR_RDMA_WRITE, source.part(0, 8), foreign), IBV_WC_REM_ACCESS_ERR, 0x88},
           {rdma(IBV_WR_ATOMIC_FETCH_AND_ADD, target.part(0, 8), read_only), IBV_WC_REM_ACCESS_ERR, 0x88},
           {rdma(IBV_WR_ATOMIC_FETCH_AND_ADD, target.part(0, 8), target, 4), IBV_WC_REM_INV_REQ_ERR, 0x8a},
           {rdma(IBV_WR_RDMA_WRITE, foreign.all(), target), IBV_WC_LOC_PROT_ERR, 0x52},
           {rdma(IBV_WR_RDMA_WRITE, read_only.part(1, 64), target), IBV_WC_LOC_PROT_ERR, 0x53},
           {rdma(IBV_WR_RDMA_READ, read_only.all(), target), IBV_WC_LOC_PROT_ERR, 0x32},
           {rdma(IBV_WR_RDMA_READ, {target.address(), 64, mlx5::kTerminatorKey}, source), IBV_WC_LOC_PROT_ERR,
            0x32},
           {rdma(IBV_WR_RDMA_READ, target.part(299'999, 64), source), IBV_WC_LOC_PROT_ERR, 0x33},
           {rdma(IBV_WR_RDMA_WRITE, source.part(0, (1U << 30) + 1), target), IBV_WC_LOC_LEN_ERR, 0x68}}) {
    const Pair fresh(device);
    expect_failure(fresh.a.run(one.request), one.status, one.vendor);
    EXPECT_EQ(fresh.a.state(), IBV_QPS_ERR);
  }
}

TEST_F(Rc, AnOperationThatThePeerDidNotEnableIsInvalid) {
  const Pair limited(device, {}, {.access = IBV_ACCESS_REMOTE_WRITE});
  expect_failure(limited.a.run(rdma(IBV_WR_RDMA_READ, target.all(), source)), IBV_WC_REM_INV_REQ_ERR, 0x8a);
  EXPECT_EQ(device.events(), Events{IBV_EVENT_QP_REQ_ERR});
}

TEST_F(Rc, ABadReceiveFailsBothEnds) {
  b.post_receive({target.part(0, 99)});
  EXPECT_EQ(a.run({.local = {source.part(0, 100)}}).status, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(b.cq().next().status, IBV_WC_LOC_LEN_ERR);

  const Pair second(device);
  second.b.post_receive({{target.address(), 100, 0x1234}});
  expect_failure(second.a.run({.local = {source.part(0, 100)}}), IBV_WC_REM_OP_ERR, 0x89);
  expect_failure(second.b.cq().next(), IBV_WC_LOC_PROT_ERR, 0x32);
}

TEST_F(Rc, MalformedWqesFailTheQp) {
  const Bytes overlong_inline = segments(Be32(mlx5::kInlineFlag | 13));
  for (const auto& [opcode, body] : std::initializer_list<std::pair<Opcode, Bytes>>{
           {Opcode{0x7f}, {}},
           {Opcode::kWrite, {}},
           {Opcode::kSend, overlong_inline},
           {Opcode::kFetchAdd, segments(remote_segment(target))}}) {
    const Pair fresh(device);
    RawQueue raw(fresh.a);
    raw.post(opcode, body);
    EXPECT_EQ(raw.next_syndrome(), 0x02);
  }
}

TEST_F(Rc, AReadWqeHasAtMost512Bytes) {
  RawQueue raw(a);
  const auto run = [&](Opcode opcode, size_t pieces) {
    Bytes body = segments(remote_segment(target));
    for (size_t piece = 0; piece < pieces; ++piece) {
      body.append_range(segments(data_segment(source.part(piece, 1))));
    }
    raw.post(opcode, body);
    return raw.next_syndrome();
  };
  EXPECT_EQ(run(Opcode::kWrite, 31), 0);
  EXPECT_EQ(run(Opcode::kRead, 30), 0);
  EXPECT_EQ(run(Opcode::kRead, 31), 0x02);
}

TEST_F(Rc, RandomBytesInTheRingOnlyEverFailTheQp) {
  std::minstd_rand random(2);
  for (int round = 0; round < 300; ++round) {
    const Pair fresh(device);
    RawQueue raw(fresh.a);
    Bytes body(random() % mlx5::kMaxSegments * mlx5::kSegmentSize);
    std::ranges::generate(body, [&] { return random() >> 8; });
    fresh.b.post_receive({target.all()});
    raw.post(static_cast<Opcode>(random() % 0x16), body, mlx5::kSignalled, random() % 10);
    const int syndrome = raw.next_syndrome();
    EXPECT_EQ(fresh.a.state(), syndrome == 0 ? IBV_QPS_RTS : IBV_QPS_ERR);
  }
}

TEST_F(Rc, ASenderWaitsForAReceiveOrRunsOutOfRetries) {
  uint64_t naks = counter("rnr_naks");
  a.post({.local = {source.all()}});
  ASSERT_TRUE(eventually([&] { return counter("rnr_naks") > naks + 10; }));
  b.post_receive({target.all()});
  EXPECT_EQ(a.cq().next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(target.bytes == source.bytes);

  const Pair impatient(device, {.rnr_retries = 3});
  naks = counter("rnr_naks");
  expect_failure(impatient.a.run({}), IBV_WC_RNR_RETRY_EXC_ERR, 0x87);
  EXPECT_EQ(counter("rnr_naks") - naks, 4);
}

TEST_F(Rc, ASilentPeerCostsEveryRetryItsTimeout) {
  Pair slow(device, {.timeout = 10, .retries = 3});
  slow.b.qp.reset();
  const uint64_t retries = counter("retries");
  const auto start = std::chrono::steady_clock::now();
  expect_failure(slow.a.run({}), IBV_WC_RETRY_EXC_ERR, 0x81);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 4 * std::chrono::nanoseconds(4096 << 10));
  EXPECT_EQ(counter("retries") - retries, 4);
}

TEST_F(Rc, APeerThatBecomesReadyInTimeIsReached) {
  const Qp early(device, {.timeout = 12, .retries = 7});
  const Qp late(device);
  early.start(device.address(), late.number());
  early.post(rdma(IBV_WR_RDMA_WRITE, source.all(), target));
  settle();
  late.start(device.address(), early.number(), IBV_QPS_RTR);
  EXPECT_EQ(early.cq().next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(target.bytes == source.bytes);
  EXPECT_EQ(device.events(), Events{IBV_EVENT_COMM_EST});
}

TEST_F(Rc, PathMtusMustAgreeForLongMessages) {
  const Pair uneven(device, {.mtu = IBV_MTU_4096}, {.mtu = IBV_MTU_1024});
  EXPECT_EQ(uneven.a.run(rdma(IBV_WR_RDMA_WRITE, source.part(0, 1024), target)).status, IBV_WC_SUCCESS);
  expect_failure(uneven.a.run(rdma(IBV_WR_RDMA_WRITE, source.part(0, 1025), target)), IBV_WC_REM_INV_REQ_ERR,
                 0x8a);
}

TEST_F(Rc, AResetQpWorksAgain) {
  a.post({});
  ASSERT_EQ(a.move_to(IBV_QPS_ERR), 0);
  EXPECT_EQ(a.cq().next().status, IBV_WC_WR_FLUSH_ERR);
  ASSERT_EQ(a.move_to(IBV_QPS_RESET), 0);
  ASSERT_EQ(b.move_to(IBV_QPS_RESET), 0);
  a.start(device.address(), b.number());
  b.start(device.address(), a.number());
  EXPECT_EQ(a.run(rdma(IBV_WR_RDMA_WRITE, source.all(), target)).status, IBV_WC_SUCCESS);
  EXPECT_TRUE(target.bytes == source.bytes);
}

TEST_F(Rc, ASendQueueCannotBeDrained) {
  EXPECT_EQ(a.move_to(IBV_QPS_SQD), EINVAL);
  EXPECT_EQ(a.run(rdma(IBV_WR_RDMA_WRITE, source.all(), target)).status, IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace belfry::sim_test
