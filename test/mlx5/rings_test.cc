// The rings on plain memory, with the test in the adapter's place. The random ones are seeded.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <deque>
#include <random>
#include <vector>

#include "diag/wqe_decoder.h"
#include "mlx5/completion_ring.h"
#include "mlx5/receive_ring.h"
#include "mlx5/send_ring.h"

namespace belfry::mlx5 {
namespace {

template <size_t kSize>
struct alignas(kBlockSize) Memory : std::array<std::byte, kSize> {};

template <size_t kSize>
Memory<kSize> random_memory(std::mt19937& random) {
  Memory<kSize> memory;
  std::generate(memory.begin(), memory.end(), [&] { return static_cast<std::byte>(random()); });
  return memory;
}

template <size_t kLimit>
void expect_exact_copies() {
  std::mt19937 random(kLimit);
  for (size_t length = 0; length <= kLimit; ++length) {
    const auto source = random_memory<300>(random);
    auto target = random_memory<300>(random);
    auto expected = target;
    const size_t offset = 1 + random() % 16;
    std::copy_n(&source[3], length, &expected[offset]);
    copy_short<kLimit>(&source[3], length, &target[offset]);
    EXPECT_TRUE(target == expected) << length << " of at most " << kLimit;
  }
}

TEST(CopyShort, CopiesEveryLengthAndNoByteMore) {
  expect_exact_copies<32>();
  expect_exact_copies<44>();
  expect_exact_copies<64>();
  expect_exact_copies<256>();
}

TEST(SendRing, WqesReadBackAcrossTheEndAndTheCounterWrap) {
  std::mt19937 random(1);
  Memory<8 * kBlockSize> memory{};
  Be32 record{0};
  SendRing ring(memory, &record, 0xabcdef);
  for (size_t blocks_posted = 0; blocks_posted < 70000;) {
    const auto payload = random_memory<200>(random);
    const size_t length = random() % payload.size();
    const uint32_t key = random();
    const auto segments = static_cast<uint8_t>(3 + inline_segments(length));
    Memory<4 * kBlockSize> wqe{};
    ring.write_control(wqe.data(), {.opcode = Opcode::kWrite, .flags = kSignalled, .segments = segments});
    std::byte* at =
        write_data(write_remote(&wqe[kSegmentSize], blocks_posted, Be32(key)), &ring, 7, Be32(~key));
    copy_short<256>(payload.data(), length, start_inline(at, length));

    const uint16_t index = ring.producer();
    ring.copy_in(wqe.data(), blocks_for(segments));
    ring.advance(blocks_for(segments));
    ring.publish(ring.producer());
    blocks_posted += blocks_for(segments);
    ASSERT_EQ(record.get(), blocks_posted % 65536);
    ASSERT_EQ(ring.index_after(index), ring.producer());
    ASSERT_TRUE(has_reached(ring.producer(), index) && !has_reached(index, ring.producer()));

    const diag::SendWqe read = diag::decode_send_wqe({ring.memory()}, index);
    ASSERT_EQ(std::tuple(read.control.index(), read.control.qpn(), read.control.flags),
              std::tuple(index, 0xabcdefU, kSignalled));
    ASSERT_EQ(std::tuple(read.remote.value().rkey, read.pieces.at(0).lkey, read.length()),
              std::tuple(key, ~key, 7 + length));
    auto copy = payload;
    std::fill_n(copy.begin(), length, std::byte{});
    diag::copy_inline({ring.memory()}, read.pieces.at(1), copy);
    ASSERT_TRUE(copy == payload);
  }
}

void expect_entries_in_order(uint32_t entry_size) {
  constexpr uint32_t kEntries = 8;
  const size_t stride = entry_size / sizeof(Cqe);
  std::mt19937 random(entry_size);
  std::vector<Cqe> memory(kEntries * stride);
  std::array<Be32, 2> records{};
  std::array<Be64, 8> uar{};
  CompletionRing ring({memory.data(), kEntries, entry_size, records.data(), uar.data(), 0x77});
  uint32_t written = 0;
  uint32_t taken = 0;
  while (taken < 5000) {
    for (size_t n = random() % (kEntries - (written - taken) + 1); n > 0; --n, ++written) {
      Cqe& cqe = memory[written % kEntries * stride + stride - 1];
      cqe.byte_count = Be32(written);
      cqe.opcode_owner = written / kEntries % 2;
    }
    for (uint32_t count = 0; count < kEntries; ++count) {
      ASSERT_EQ(ring.glance_ahead(count).is_entry(), written - taken > count);
    }
    for (size_t n = random() % (kEntries + 1); n > 0 && ring.has_entry(); --n) {
      ASSERT_EQ(ring.take().byte_count.get(), taken++);
    }
    ASSERT_EQ(ring.has_entry(), taken != written);
    ring.publish();
    ASSERT_EQ(records[kConsumerRecord].get(), taken);
  }
  ring.arm(6);
  EXPECT_EQ(records[kArmRecord].get(), 2U << 28 | taken);
  EXPECT_EQ(uar[4].get(), uint64_t{2U << 28 | taken} << 32 | 0x77);
}

TEST(CompletionRing, GivesEachEntryOnceAndArmsAtItsOwnIndex) {
  expect_entries_in_order(64);
  expect_entries_in_order(128);
}

TEST(CompletionRing, ARunEndsWithItsQpItsOpcodeTheRingOrTheEntries) {
  constexpr uint32_t kEntries = 16;
  std::mt19937 random(5);
  std::vector<Cqe> memory(kEntries);
  CompletionRing ring({memory.data(), kEntries, sizeof(Cqe), nullptr, nullptr, 0});
  std::vector<uint32_t> kinds;  // the QP, and in the lowest bit whether it is an error
  uint32_t taken = 0;
  uint32_t longest = 0;
  while (taken < 5000) {
    for (size_t n = 1 + random() % kEntries; n > 0; --n) {
      const uint32_t index = kinds.size();
      const uint32_t kind = kinds.emplace_back(index == 0 || random() % 4 == 0 ? random() % 4 : kinds.back());
      Cqe& cqe = memory[index % kEntries];
      cqe.wqe_opcode_qpn = Be32(random() << 24 | kind / 2);
      cqe.wqe_counter = Be16(index);
      const CqeOpcode opcode = kind % 2 != 0 ? CqeOpcode::kRequestError : CqeOpcode::kRequest;
      cqe.opcode_owner = static_cast<uint8_t>(opcode) << 4 | index / kEntries % 2;
    }
    while (ring.has_entry()) {
      uint32_t last = taken;
      while (last + 1 < kinds.size() && (last + 1) % kEntries != 0 && kinds[last + 1] == kinds[taken]) {
        ++last;
      }
      ASSERT_EQ(ring.skip_run(), last - taken);
      ASSERT_EQ(ring.take().wqe_counter.get(), last);
      longest = std::max(longest, last - taken);
      taken = last + 1;
    }
  }
  EXPECT_GT(longest, 8);
}

TEST(ReceiveRing, TheAdapterNeverReachesAWqeThatIsInUse) {
  constexpr uint16_t kWqes = 16;
  std::mt19937 random(3);
  std::array<ReceiveWqe, kWqes> memory{};
  Be32 record{0};
  ReceiveRing ring(memory.data(), &record);
  std::vector<uint16_t> in_use;
  for (uint16_t index = 1; index < kWqes; ++index) {
    in_use.push_back(index);
  }
  std::deque<uint16_t> posted{0};
  uint16_t head = 0;
  uint16_t consumed = 0;
  while (ring.appended() < 70000) {
    std::shuffle(in_use.begin(), in_use.end(), random);
    for (size_t n = random() % (in_use.size() + 1); n > 0; --n) {
      const Be16 index(in_use.back());
      ring.append(ring.at(index), index);
      posted.push_back(in_use.back());
      in_use.pop_back();
    }
    ring.publish();
    for (size_t n = random() % kWqes; n > 0 && consumed != record.get(); --n, ++consumed) {
      ASSERT_GT(posted.size(), 1U);
      ASSERT_EQ(head, posted.front());
      posted.pop_front();
      in_use.push_back(head);
      head = memory.at(head).link.next.get();
    }
  }
}

TEST(Doorbell, AlternatesHalvesAndCopiesWholeBlocks) {
  std::mt19937 random(4);
  const auto wqe = random_memory<256>(random);
  alignas(512) Memory<512> registers{};
  Memory<512> expected{};
  Doorbell doorbell(registers.data(), 256);
  doorbell.ring_with_copy(wqe.data(), 3);
  doorbell.ring(wqe.data());
  doorbell.ring(&wqe[64]);
  std::copy_n(wqe.begin(), 3 * kBlockSize, expected.begin());
  std::copy_n(wqe.begin(), 8, &expected[256]);
  std::copy_n(&wqe[64], 8, expected.begin());
  EXPECT_TRUE(registers == expected);
}

TEST(Doorbell, WithoutBlueFlameHasOneHalf) {
  std::array<uint64_t, 2> registers{};
  const uint64_t wqe = 0x1122334455667788;
  Doorbell doorbell(registers.data(), 0);
  doorbell.ring(reinterpret_cast<const std::byte*>(&registers[1]));
  doorbell.ring(reinterpret_cast<const std::byte*>(&wqe));
  EXPECT_EQ(doorbell.blueflame_blocks(), 0U);
  EXPECT_EQ(registers, (std::array<uint64_t, 2>{wqe, 0}));
}

}  // namespace
}  // namespace belfry::mlx5
