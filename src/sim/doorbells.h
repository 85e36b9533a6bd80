// A context's doorbell pages. They are plain shared memory, so the adapter polls them.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "sim/doorbell_record.h"
#include "sim/posix.h"

namespace belfry::sim {

struct QueuePair;

inline constexpr size_t kBlueFlameBuffer = 256;  // a register is two of these, used in turn
inline constexpr size_t kFirstRegister = 0x800;  // in its page
inline constexpr unsigned kRegistersPerPage = 2;

// Writes to a register overwrite each other, so a doorbell only says "look at the records of my QPs". Those
// that were busy lately are read at once, and the others a few at each poll, so that idle QPs do not slow
// busy ones.
class DoorbellRegister {
 public:
  explicit DoorbellRegister(std::byte* address) : words_(reinterpret_cast<uint64_t*>(address)) {}

  std::span<uint64_t> buffer(size_t half) const {
    constexpr size_t kWords = kBlueFlameBuffer / sizeof(uint64_t);
    return {words_ + half * kWords, kWords};
  }

  size_t size() const { return watches_.size(); }
  void add(QueuePair& qp);
  void remove(QueuePair& qp);

  // For a QP whose record has been cleared.
  void restart(const QueuePair& qp);

  bool needs_poll() const { return (peek(0) | peek(1) | unswept_) != 0; }

  // Appends the QPs whose records have moved. Unless `thorough`, some may be left for later polls.
  void poll(const class Network& network, bool thorough, std::vector<QueuePair*>& rung);

 private:
  struct Watch {
    RecordWord record;
    uint32_t seen;
    QueuePair* qp;
  };

  std::atomic_ref<uint64_t> word(size_t half) const { return std::atomic_ref(buffer(half)[0]); }
  uint64_t peek(size_t half) const { return word(half).load(std::memory_order_relaxed); }
  bool take_doorbells(const Network& network, std::vector<QueuePair*>& rung);
  bool check(size_t position, std::vector<QueuePair*>& rung);
  void swap(size_t one, size_t other);

  uint64_t* words_;
  std::vector<Watch> watches_;  // the busy ones first
  size_t next_demoted_ = 0;
  size_t sweep_ = 0;
  size_t unswept_ = 0;
};

class DoorbellPages {
 public:
  static constexpr unsigned kDynamicRegisters = 1024;

  // Turns `fd` into the file that libmlx5 maps the pages from.
  DoorbellPages(int fd, unsigned static_registers, unsigned exclusive_registers, bool blueflame);

  // As the kernel chooses for a QP outside a thread domain. `index` receives libmlx5's name for it.
  DoorbellRegister& choose_static(uint32_t& index);
  DoorbellRegister& dynamic(uint32_t index);

  const std::vector<DoorbellRegister*>& registers() const { return in_use_; }

  // Where the program has mapped one of the registers.
  uintptr_t program_address(const DoorbellRegister& doorbell);

  // Whether a CQ has been armed since the last call.
  bool take_arm_doorbell() const {
    const std::atomic_ref word(*arm_doorbell_);
    return word.load(std::memory_order_relaxed) != 0 && word.exchange(0) != 0;
  }

 private:
  std::byte* page(size_t number);
  size_t static_offset(unsigned number) const;
  size_t offset(size_t page_number, unsigned index) const;
  DoorbellRegister& register_at(size_t offset);

  int fd_;
  unsigned static_registers_;
  unsigned exclusive_registers_;
  bool blueflame_;
  size_t first_static_page_;
  std::map<size_t, Mapping<std::byte>> pages_;
  std::map<size_t, DoorbellRegister> registers_;  // by offset in the file
  std::map<size_t, uintptr_t> program_pages_;
  std::vector<DoorbellRegister*> in_use_;
  uint64_t* arm_doorbell_;
};

}  // namespace belfry::sim
