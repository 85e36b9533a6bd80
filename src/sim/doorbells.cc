#include "sim/doorbells.h"

#include <fcntl.h>
#include <rdma/mlx5-abi.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "sim/queue_pair.h"

namespace belfry::sim {
namespace {

constexpr size_t kBusyQps = 16;
constexpr size_t kSweptPerPoll = 1;
constexpr size_t kSweepLookahead = 4;
constexpr size_t kArmDoorbell = 0x20;  // in the first static page

// libmlx5 names a page by a command and an index, packed into the offset that it maps.
constexpr size_t page_number(unsigned command, unsigned index) {
  return command << 8 | (index & 0xff) | (index >> 8) << 16;
}

bool libmlx5_maps_uncached() {
  const char* setting = std::getenv("MLX5_SHUT_UP_BF");
  return setting != nullptr && std::string_view(setting) != "0";
}

uintptr_t find_write_only_mapping(int fd, size_t offset) {
  struct stat file {};
  checked(fstat(fd, &file), "fstat");
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t start = 0;
    uintptr_t end = 0;
    size_t first = 0;
    ino_t inode = 0;
    if (std::sscanf(line.c_str(), "%lx-%lx -w-s %zx %*s %lu", &start, &end, &first, &inode) == 4 &&
        inode == file.st_ino && offset - first < end - start) {
      return start + (offset - first);
    }
  }
  throw std::system_error(EFAULT, std::generic_category());
}

}  // namespace

void DoorbellRegister::add(QueuePair& qp) {
  watches_.push_back({qp.send_record, 0, &qp});
  qp.doorbell = this;
  qp.doorbell_position = watches_.size() - 1;
  unswept_ = unswept_ == 0 ? 0 : watches_.size();
}

void DoorbellRegister::remove(QueuePair& qp) {
  swap(qp.doorbell_position, watches_.size() - 1);
  watches_.pop_back();
  unswept_ = unswept_ == 0 ? 0 : watches_.size();
}

void DoorbellRegister::restart(const QueuePair& qp) { watches_[qp.doorbell_position].seen = 0; }

void DoorbellRegister::swap(size_t one, size_t other) {
  std::swap(watches_[one], watches_[other]);
  watches_[one].qp->doorbell_position = one;
  watches_[other].qp->doorbell_position = other;
}

bool DoorbellRegister::check(size_t position, std::vector<QueuePair*>& rung) {
  Watch& watch = watches_[position];
  const uint32_t record = watch.record.load();
  if (record == watch.seen) {
    return false;
  }
  rung.push_back(watch.qp);
  watch.seen = record;
  if (position >= kBusyQps) {
    swap(position, next_demoted_++ % kBusyQps);
  }
  return true;
}

// Returns whether it looks as if idle QPs have woken, and some of their doorbells were overwritten.
bool DoorbellRegister::take_doorbells(const Network& network, std::vector<QueuePair*>& rung) {
  // The exchange keeps the records from being read before it.
  const std::array doorbells{peek(0) == 0 ? 0 : word(0).exchange(0), peek(1) == 0 ? 0 : word(1).exchange(0)};
  for (size_t position = 0; position < std::min(watches_.size(), kBusyQps); ++position) {
    check(position, rung);
  }
  bool woke = false;
  for (const uint64_t doorbell : doorbells) {
    counters.doorbells += doorbell != 0 ? 1 : 0;
    const QueuePair* qp = watches_.size() > kBusyQps
                              ? network.find_qp(mlx5::swap_bytes(doorbell) >> 8 & mlx5::kQpnMask)
                              : nullptr;
    if (qp != nullptr && qp->doorbell == this) {
      woke |= check(qp->doorbell_position, rung);
    }
  }
  unswept_ = watches_.size() > kBusyQps ? watches_.size() : 0;
  return woke && doorbells[0] != 0 && doorbells[1] != 0;
}

void DoorbellRegister::poll(const Network& network, bool thorough, std::vector<QueuePair*>& rung) {
  if ((peek(0) | peek(1)) != 0) {
    thorough |= take_doorbells(network, rung);
  }
  for (size_t swept = 0; unswept_ > 0 && (thorough || swept < kSweptPerPoll); ++swept, --unswept_) {
    sweep_ = sweep_ + 1 < watches_.size() ? sweep_ + 1 : 0;
    if (const size_t soon = sweep_ + kSweepLookahead; soon < watches_.size()) {
      __builtin_prefetch(at_address(watches_[soon].record.address()), 0, 0);
    }
    thorough |= check(sweep_, rung);
  }
}

DoorbellPages::DoorbellPages(int fd, unsigned static_registers, unsigned exclusive_registers, bool blueflame)
    : fd_(fd),
      static_registers_(static_registers),
      exclusive_registers_(exclusive_registers),
      blueflame_(blueflame),
      first_static_page_(
          page_number(libmlx5_maps_uncached() ? MLX5_IB_MMAP_NC_PAGE : MLX5_IB_MMAP_REGULAR_PAGE, 0)) {
  const File memory(checked(memfd_create("belfry-sim-doorbells", MFD_CLOEXEC), "memfd_create"));
  const size_t pages = page_number(MLX5_IB_MMAP_ALLOC_WC, kDynamicRegisters / kRegistersPerPage) + 1;
  checked(ftruncate(memory.get(), static_cast<off_t>(pages * page_size())), "ftruncate");
  checked(dup3(memory.get(), fd, O_CLOEXEC), "dup3");
  arm_doorbell_ = reinterpret_cast<uint64_t*>(page(first_static_page_) + kArmDoorbell);
}

std::byte* DoorbellPages::page(size_t number) {
  Mapping<std::byte>& mapping = pages_[number];
  if (!mapping) {
    mapping = map_shared<std::byte>(fd_, page_size(), number * page_size());
  }
  return mapping.get();
}

size_t DoorbellPages::offset(size_t page_number, unsigned index) const {
  const size_t register_size = blueflame_ ? 2 * kBlueFlameBuffer : 0;
  return page_number * page_size() + kFirstRegister + index % kRegistersPerPage * register_size;
}

size_t DoorbellPages::static_offset(unsigned number) const {
  return offset(first_static_page_ + number / kRegistersPerPage, number);
}

DoorbellRegister& DoorbellPages::register_at(size_t offset) {
  in_use_.reserve(registers_.size() + 1);
  const auto [place, is_new] =
      registers_.try_emplace(offset, page(offset / page_size()) + offset % page_size());
  if (is_new) {
    in_use_.push_back(&place->second);
  }
  return place->second;
}

// A free exclusive register, or else the least used shared one. The first has no BlueFlame and is the last
// resort.
DoorbellRegister& DoorbellPages::choose_static(uint32_t& index) {
  const auto users = [this](unsigned number) {
    const auto found = registers_.find(static_offset(number));
    return found == registers_.end() ? 0 : found->second.size();
  };
  const unsigned first_exclusive = static_registers_ - exclusive_registers_;
  unsigned chosen = first_exclusive;
  while (chosen < static_registers_ && users(chosen) != 0) {
    ++chosen;
  }
  if (chosen == static_registers_) {
    chosen = first_exclusive - 1;
    for (unsigned number = 1; number < first_exclusive; ++number) {
      chosen = users(number) < users(chosen) ? number : chosen;
    }
  }
  index = chosen / kRegistersPerPage * 2 * kRegistersPerPage + chosen % kRegistersPerPage;
  return register_at(static_offset(chosen));
}

uintptr_t DoorbellPages::program_address(const DoorbellRegister& doorbell) {
  const auto is_it = [&](const auto& entry) { return &entry.second == &doorbell; };
  const size_t offset = std::find_if(registers_.begin(), registers_.end(), is_it)->first;
  const size_t number = offset / page_size();
  if (!program_pages_.contains(number)) {
    program_pages_[number] = find_write_only_mapping(fd_, number * page_size());
  }
  return program_pages_[number] + offset % page_size();
}

DoorbellRegister& DoorbellPages::dynamic(uint32_t index) {
  require(index < kDynamicRegisters);
  return register_at(offset(page_number(MLX5_IB_MMAP_ALLOC_WC, index / kRegistersPerPage), index));
}

}  // namespace belfry::sim
