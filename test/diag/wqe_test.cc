#include <gtest/gtest.h>

#include <cstring>

#include "diag/cqe_text.h"
#include "diag/samples.h"
#include "diag/wqe_text.h"

namespace belfry::diag {
namespace {

using test::holds;
using Words = std::vector<uint32_t>;

constexpr size_t kRingBlocks = 16;

Words operator+(Words a, const Words& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

// The WQEs are spelled out in words, so that a wrong struct in src/mlx5 cannot hide here.
Words control(uint32_t opmod_opcode, uint32_t segments, uint32_t flags = 0x08, uint32_t immediate = 0) {
  return {opmod_opcode, 0x1a300 | segments, flags, immediate};
}
const Words kRemote{0, 0x1000, 0x22, 0};
const Words kData{8, 0x33, 0, 0x2000};

std::vector<std::byte> ring_with(const Words& words, size_t block) {
  std::vector<std::byte> ring(kRingBlocks * 64, std::byte{0xee});
  for (size_t i = 0; i < 4 * words.size(); ++i) {
    ring[(block * 64 + i) % ring.size()] = static_cast<std::byte>(words[i / 4] >> (24 - 8 * (i % 4)));
  }
  return ring;
}

// Also checks that the text is the same wherever the ring's end cuts the WQE.
std::string text_of(const Words& words, QpType type = QpType::kRc, Link link = Link::kInfiniBand) {
  std::string first = wqe_text(decode_send_wqe({ring_with(words, 0), type, link}, 0));
  for (size_t block = 1; block < kRingBlocks; ++block) {
    EXPECT_EQ(wqe_text(decode_send_wqe({ring_with(words, block), type, link}, 0xfff0 + block)), first);
  }
  return first;
}

TEST(Wqe, EveryOpcode) {
  const std::string remote = " [rva 0x1000 rkey 0x22]";
  const std::string data = " [va 0x2000 len 8 lkey 0x33]";
  const std::vector<std::pair<Words, std::string>> cases{
      {control(0x00, 1), "NOP s--"},
      {control(0x0a, 2) + kData, "SEND s--" + data},
      {control(0x0b, 2, 8, 0x77) + kData, "SEND_IMM s-- [imm 0x77]" + data},
      {control(0x01, 2, 8, 0x55) + kData, "SEND_INV s-- [invalidate rkey 0x55]" + data},
      {control(0x08, 3) + kRemote + kData, "RDMA_WRITE s--" + remote + data},
      {control(0x09, 2, 8, 1) + kRemote, "RDMA_WRITE_IMM s--" + remote + " [imm 0x1]"},
      {control(0x10, 3) + kRemote + kData, "RDMA_READ s--" + remote + data},
      {control(0x11, 4) + kRemote + Words{0, 5, 0, 6} + kData,
       "CSWAP s--" + remote + " [cmp 6 swap 5]" + data},
      {control(0x12, 4) + kRemote + Words{~0U, ~0U, 0, 0} + kData,
       "FETCH_ADD s--" + remote + " [add -1]" + data},
      {control(0x08000015, 4) + kRemote + Words{3, 0x80, 0, 0} + kData,
       "MASKED_FETCH_ADD s--" + remote + " [32bit add 3/0x80]" + data},
      {control(0x09000015, 4) + kRemote + Words{0, 3, 0, 0x80} + kData,
       "MASKED_FETCH_ADD s--" + remote + " [64bit add 3/0x80]" + data},
      {control(0x08000014, 4) + kRemote + Words{1, 2, 3, 4} + kData,
       "MASKED_CSWAP s--" + remote + " [32 bit cmp 2/0x4 swap 1/0x3]" + data},
      {control(0x09000014, 5) + kRemote + Words{0, 1, 0, 2, 0, 3, 0, 4} + kData,
       "MASKED_CSWAP s--" + remote + " [64 bit cmp 2/0x4 swap 1/0x3]" + data},
  };
  for (const auto& [words, expected] : cases) {
    EXPECT_EQ(text_of(words), expected);
  }
}

TEST(Wqe, Flags) {
  EXPECT_EQ(text_of(control(0x0a, 1, 0x02)), "SEND --e");
  EXPECT_EQ(text_of(control(0x0a, 1, 0x88)), "SEND sf-");
  EXPECT_EQ(text_of(control(0x0a, 1, 0x20)), "SEND -f- [small fence]");
  EXPECT_EQ(text_of(control(0x0a, 1, 0x60)), "SEND -f- [strong ordering]");
}

TEST(Wqe, AddressVectors) {
  const Words gid{0x20011db8, 0xaaaabbbb, 0xccccdddd, 0xeeeeffff};
  const auto full = [&](uint32_t grh) {
    return control(0x0a, 5) + Words{0, 0, 0x800001a4, 7, 0, 0x02030405, 0x06076a40, grh | 3 << 20} + gid +
           kData;
  };
  EXPECT_EQ(text_of(control(0x08, 3) + Words{0, 0, 0x1a4, 7} + kRemote, QpType::kDci),
            "RDMA_WRITE s-- [rqpn 0x1a4 rlid 7] [rva 0x1000 rkey 0x22]");
  EXPECT_EQ(text_of(full(0), QpType::kUd), "SEND s-- [rqpn 0x1a4 rlid 7] [va 0x2000 len 8 lkey 0x33]");
  EXPECT_TRUE(holds(text_of(full(1 << 30), QpType::kUd), "rlid 7 sgix 3 dgid 2001:"));
  EXPECT_EQ(text_of(full(0), QpType::kDci, Link::kRoce),
            "SEND s-- [rqpn 0x1a4 rmac 02:03:04:05:06:07 sgix 3 dgid 2001:1db8:aaaa:bbbb:cccc:dddd:eeee:ffff "
            "tc 106] "
            "[va 0x2000 len 8 lkey 0x33]");
}

TEST(Wqe, InlineDataWrapsAndIsNotShown) {
  Words words = control(0x0a, 9) + Words{0x80000000 | 100};
  std::vector<std::byte> expected;
  for (uint8_t i = 0; i < 27; ++i) {
    words.push_back(0x01010101U * i);
    expected.insert(expected.end(), 4, std::byte{i});
  }
  expected.resize(100);
  words = words + kData;
  EXPECT_EQ(text_of(words), "SEND s-- [inl len 100] [va 0x2000 len 8 lkey 0x33]");

  const auto memory = ring_with(words, kRingBlocks - 1);
  std::vector<std::byte> copy(200);
  copy.resize(copy_inline({memory}, decode_send_wqe({memory}, kRingBlocks - 1).pieces.at(0), copy));
  EXPECT_EQ(copy, expected);
}

TEST(Wqe, ALongGatherListIsAllAccountedFor) {
  Words words = control(0x0a, 63);
  for (uint32_t i = 0; i < 62; ++i) {
    words = words + Words{10, 0x33, 0, i};
  }
  EXPECT_TRUE(holds(text_of(words), "[va 0xd len 10 lkey 0x33] [and 48 more, of 480 bytes]"));
  EXPECT_EQ(decode_send_wqe({ring_with(words, 9)}, 9).length(), 620U);
}

TEST(Wqe, WhatIsNotUnderstoodIsSaidSo) {
  EXPECT_EQ(text_of(control(0xf3, 3) + kRemote + kData), "UNKNOWN(0xf3) s-- [3 segments, not decoded]");
  EXPECT_EQ(text_of(control(0x08, 1) + kRemote), "RDMA_WRITE s-- [malformed: too short at 1 segment]");
  EXPECT_EQ(text_of(control(0x0a, 0)), "SEND s-- [malformed: too short at 0 segments]");
  EXPECT_TRUE(holds(text_of(control(0x0a, 2) + Words{0xffffffff}), "the inline data overruns"));
  EXPECT_TRUE(holds(text_of(control(0x0c000014, 4) + kRemote), "unknown operand size"));
  EXPECT_TRUE(holds(text_of(control(0x0a, 2) + Words{0, 1, 0, 0}), "len 2147483648"));
  const auto memory = ring_with(control(0x08, 3) + kRemote + kData, 0);
  EXPECT_EQ(wqe_text(decode_send_wqe({Bytes(memory).first(40)}, 0)),
            "RDMA_WRITE s-- [rva 0x1000 rkey 0x22] [cut short: the WQE claims 3 segments]");
  EXPECT_EQ(wqe_text(decode_send_wqe({}, 5)), "[cut short: no control segment]");
}

TEST(Wqe, ReceiveStopsAtTheTerminator) {
  const auto memory = ring_with(Words{2, 0, 0, 0} + kData + Words{0, 0x100, 0, 0}, 0);
  EXPECT_EQ(wqe_text(decode_receive_wqe(Bytes(memory).first(64), true)),
            "RECV next_wqe 2 [byte_count 8 lkey 0x33 addr 0x2000]");
}

TEST(Cqe, ScatteredPayloadIsNotShown) {
  mlx5::Cqe cqe{};
  cqe.source_lid = mlx5::Be16(4);
  cqe.flags_source_qpn = mlx5::Be32(0x1a4);
  cqe.byte_count = mlx5::Be32(32);
  cqe.wqe_opcode_qpn = mlx5::Be32(0x1a3);
  cqe.opcode_owner = 0x20;
  EXPECT_EQ(cqe_text(cqe), "CQE RECV QP 0x1a3 wqe[0] len 32 [sqpn 0x1a4 slid 4]");
  cqe.opcode_owner |= mlx5::kScatter32;
  EXPECT_EQ(cqe_text(cqe), "CQE RECV QP 0x1a3 wqe[0] len 32 [data in CQE]");
}

}  // namespace
}  // namespace belfry::diag
