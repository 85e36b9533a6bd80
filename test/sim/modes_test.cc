// Strict and chaos.
#include <sys/mman.h>
#include <sysexits.h>

#include <algorithm>
#include <csignal>

#include "sim/raw_queue.h"

namespace belfry::sim_test {
namespace {

using mlx5::Opcode;

#ifdef __x86_64__

struct Driver {
  Bytes write() {
    return raw.write(Opcode::kWrite, segments(remote_segment(memory, 8), data_segment(memory.part(0, 8))));
  }

  Device device;
  Memory memory{device, 64, 1};
  Pair pair{device};
  RawQueue raw{pair.a};
};

void expect_violation(const std::string& complaint, const std::function<void(Driver&, RawQueue&)>& mistake) {
  testing::internal::CaptureStderr();
  const int status = Child({{"STRICT", "1"}}, [&] {
                       Driver driver;
                       mistake(driver, driver.raw);
                       settle();
                     }).wait();
  const std::string output = testing::internal::GetCapturedStderr();
  EXPECT_EQ(status, EX_SOFTWARE);
  EXPECT_NE(output.find(complaint), std::string::npos) << output;
}

TEST(Strict, ARightDriverPassesAndIsCountedExactly) {
  isolated({{"STRICT", "1"}}, [] {
    Driver driver;
    for (int count = 0; count < 10; ++count) {
      const Bytes wqe = driver.write();
      driver.raw.write_record();
      driver.raw.ring(wqe, count < 4 ? wqe.size() : sizeof(uint64_t));
    }
    EXPECT_EQ(counter("doorbells"), 10);
    settle();
    EXPECT_EQ(counter("blueflames"), 4);
    EXPECT_EQ(counter("send_cqes"), 10);
    for (int count = 0; count < 600; ++count) {
      ASSERT_EQ(
          driver.pair.b.run(rdma(IBV_WR_RDMA_WRITE, driver.memory.part(0, 8), driver.memory, 16)).status,
          IBV_WC_SUCCESS);
    }
    EXPECT_EQ(driver.memory.word(1), driver.memory.word(0));
  });
}

TEST(Strict, TheWqeComesBeforeTheRecord) {
  expect_violation("before the WQE was complete", [](Driver& /*driver*/, RawQueue& raw) {
    ++raw.next;
    raw.write_record();
  });
  expect_violation("changed after the doorbell record", [](Driver& driver, RawQueue& raw) {
    const Bytes wqe = driver.write();
    raw.write_record();
    raw.block(0)[35] = 4;
    raw.ring(wqe);
  });
}

TEST(Strict, TheRecordComesBeforeTheDoorbell) {
  expect_violation("rung before the doorbell record", [](Driver& driver, RawQueue& raw) {
    raw.ring(driver.write());
    raw.write_record();
  });
}

TEST(Strict, ABlueFlameCopyIsWholeAndEqualAndTakesTurns) {
  const auto post = [](Driver& driver, size_t size, uint8_t damage) {
    Bytes wqe = driver.write();
    driver.raw.write_record();
    wqe[40] ^= damage;
    driver.raw.ring(wqe, size);
  };
  expect_violation("whole blocks", [&](Driver& driver, RawQueue& /*raw*/) { post(driver, 48, 0); });
  expect_violation("copy differs", [&](Driver& driver, RawQueue& /*raw*/) { post(driver, 64, 1); });
  expect_violation("twice in a row", [&](Driver& driver, RawQueue& raw) {
    post(driver, 64, 0);
    raw.buffer = 0;
    post(driver, 64, 0);
  });
}

TEST(Strict, ASlotIsFreeOnlyAfterACqe) {
  expect_violation("overwritten before it had completed", [](Driver& /*driver*/, RawQueue& raw) {
    raw.post(Opcode::kNop);
    raw.block(0)[20] = 1;
  });
  expect_violation("reused before a CQE", [](Driver& /*driver*/, RawQueue& raw) {
    while (raw.next <= raw.blocks()) {
      raw.post(Opcode::kNop, {}, 0);
      settle();
    }
  });
}

TEST(Strict, ARealCrashStillCrashes) {
  Child child({{"STRICT", "1"}}, [] {
    std::signal(SIGSEGV, SIG_DFL);
    const Driver driver;
    *static_cast<volatile char*>(mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) = 1;
  });
  EXPECT_EQ(child.wait(), 128 + SIGSEGV);
}

#endif

// The buffers of an SRQ in the order in which they complete, when four QPs send at once.
std::string order_of_receives(uint64_t seed) {
  testing::internal::CaptureStderr();
  isolated({{"CHAOS", std::to_string(seed)}}, [] {
    const Device device;
    const Memory source(device, 200, 1);
    const Memory target(device, 200 * 100);
    const Srq srq(device, 200);
    const Cq cq(device);
    std::vector<Pair> pairs;
    pairs.reserve(4);
    while (pairs.size() < 4) {
      pairs.emplace_back(device, QpOptions{}, QpOptions{.srq = &srq, .cq = &cq});
    }
    for (uint32_t number = 0; number < 200; ++number) {
      srq.post(target.part(number * 100, 100), number);
      pairs[number % 4].a.post(
          {.opcode = IBV_WR_SEND_WITH_IMM, .local = {source.part(number / 4, 100)}, .immediate = number});
    }
    std::array<uint32_t, 4> next{};
    for (int count = 0; count < 200; ++count) {
      const ibv_wc received = cq.next();
      ASSERT_EQ(received.imm_data / 4, next[received.imm_data % 4]++);
      ASSERT_EQ(target.copy(received.wr_id * 100, 100), source.copy(received.imm_data / 4, 100));
      std::fputc(static_cast<int>(1 + received.wr_id), stderr);
    }
    EXPECT_GT(counter("rnr_naks"), 0);
  });
  return testing::internal::GetCapturedStderr();
}

TEST(Chaos, BuffersCompleteOutOfOrderAcrossQpsAndASeedReplays) {
  const std::string order = order_of_receives(1);
  ASSERT_EQ(order.size(), 200);
  EXPECT_FALSE(std::ranges::is_sorted(order, std::less<uint8_t>()));
  EXPECT_EQ(order_of_receives(1), order);
  EXPECT_NE(order_of_receives(2), order);
}

TEST(Chaos, TheLastWqeIsReachedLateButAfterEveryCqe) {
  isolated({{"CHAOS", "2"}}, [] {
    const Device device;
    const Srq srq(device);
    const Memory memory(device, 8);
    for (int round = 0; round < 20; ++round) {
      const Pair pair(device, {}, {.srq = &srq});
      const uint64_t receives = counter("receives");
      srq.post(memory.all());
      pair.a.post({});
      ASSERT_TRUE(eventually([&] { return counter("receives") > receives; }));
      ASSERT_EQ(pair.b.move_to(IBV_QPS_ERR), 0);
      EXPECT_FALSE(device.next_event());
      ASSERT_TRUE(eventually([&] { return device.next_event() == IBV_EVENT_QP_LAST_WQE_REACHED; }));
      EXPECT_TRUE(pair.b.cq().poll());
    }
  });
}

TEST(Chaos, AWriteOvertakesAReadUnlessItIsFenced) {
  isolated({{"CHAOS", "3"}}, [] {
    const Device device;
    Memory local(device, 16);
    const Memory remote(device, 8);
    const Pair pair(device);
    for (const bool fenced : {false, true}) {
      unsigned overtaken = 0;
      for (int round = 0; round < 200; ++round) {
        ++local.word(1);
        pair.a.post(rdma(IBV_WR_RDMA_READ, local.part(0, 8), remote));
        Request write = rdma(IBV_WR_RDMA_WRITE, local.part(8, 8), remote);
        write.flags |= fenced ? IBV_SEND_FENCE : 0;
        ASSERT_EQ(pair.a.run(write).opcode, IBV_WC_RDMA_READ);
        pair.a.cq().next();
        overtaken += local.word(0) == local.word(1) ? 1 : 0;
      }
      EXPECT_EQ(overtaken == 0, fenced);
    }
  });
}

}  // namespace
}  // namespace belfry::sim_test
