// A context's doorbell pages, or UARs. They are plain shared memory, so the adapter polls them.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "sim/doorbell_record.h"
#include "sim/posix.h"

namespace belfry::sim {

class Network;
struct QueuePair;

inline constexpr size_t kFirstBuffer = 0x800;    // in its page
inline constexpr size_t kBlueFlameBuffer = 256;  // a register is two of these, used in turn
inline constexpr unsigned kBuffersPerPage = 4;

// A QP belongs to a page, and may ring at any of its buffers. Doorbells overwrite each other, so one only
// says "look at the records of my QPs". Those that were busy lately are read at once, and the others a few at
// each poll, so that idle QPs do not slow busy ones.
class DoorbellPage {
 public:
  DoorbellPage(int fd, uint32_t number, bool blueflame);

  bool has_blueflame() const { return blueflame_; }

  // Where the program has mapped it.
  uintptr_t program_address();

  std::span<uint64_t> buffer(size_t index) const {
    return {word_at(kFirstBuffer + index * kBlueFlameBuffer), kBlueFlameBuffer / sizeof(uint64_t)};
  }

  void add(QueuePair& qp);
  void remove(QueuePair& qp);

  // For a QP whose record has been cleared.
  void restart(const QueuePair& qp);

  bool needs_poll() const { return !watches_.empty() && (was_rung() || unswept_ != 0); }

  // Appends the QPs whose records have moved. Unless `thorough`, some may be left for later polls.
  void poll(const Network& network, bool thorough, std::vector<QueuePair*>& rung);

  // The newest doorbell that armed a CQ since the last call, or 0.
  uint64_t take_arm_doorbell() const { return take(*word_at(kArmDoorbell)); }

 private:
  static constexpr size_t kArmDoorbell = 0x20;

  struct Watch {
    RecordWord record;
    uint32_t seen;
    QueuePair* qp;
  };

  static uint64_t peek(uint64_t& word) { return std::atomic_ref(word).load(std::memory_order_relaxed); }

  // The exchange keeps the records from being read before it.
  static uint64_t take(uint64_t& word) {
    return peek(word) == 0 ? 0 : std::byteswap(std::atomic_ref(word).exchange(0));
  }

  uint64_t* word_at(size_t offset) const { return memory_.get() + offset / sizeof(uint64_t); }

  bool was_rung() const {
    return (peek(buffer(0)[0]) | peek(buffer(1)[0]) | peek(buffer(2)[0]) | peek(buffer(3)[0])) != 0;
  }

  bool take_doorbells(const Network& network, std::vector<QueuePair*>& rung);
  bool check(size_t position, std::vector<QueuePair*>& rung);
  void swap(size_t one, size_t other);

  int fd_;
  size_t offset_;  // in the file
  bool blueflame_;
  Mapping<uint64_t> memory_;
  uintptr_t program_address_ = 0;
  std::vector<Watch> watches_;  // the busy ones first
  size_t next_demoted_ = 0;
  size_t sweep_ = 0;
  size_t unswept_ = 0;
};

// Pages stay until their context is closed, which is also when libmlx5 gives them back.
class DoorbellPages {
 public:
  // Turns `fd` into the file that libmlx5 maps the pages from, each at its number.
  explicit DoorbellPages(int fd);

  uint32_t allocate(bool blueflame);
  DoorbellPage& at(uint32_t number) const;

  auto begin() const { return pages_.begin(); }
  auto end() const { return pages_.end(); }

 private:
  int fd_;
  std::vector<std::unique_ptr<DoorbellPage>> pages_;
};

}  // namespace belfry::sim
