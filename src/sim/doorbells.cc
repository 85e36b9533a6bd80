#include "sim/doorbells.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include "sim/queue_pair.h"

namespace belfry::sim {
namespace {

constexpr size_t kBusyQps = 16;
constexpr size_t kSweptPerPoll = 1;
constexpr size_t kSweepLookahead = 4;
constexpr size_t kMaxPages = 1024;

uintptr_t find_write_only_mapping(int fd, size_t offset) {
  struct stat file{};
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

DoorbellPage::DoorbellPage(int fd, uint32_t number, bool blueflame)
    : fd_(fd),
      offset_(number * page_size()),
      blueflame_(blueflame),
      memory_(map_shared<uint64_t>(fd, page_size(), offset_)) {}

uintptr_t DoorbellPage::program_address() {
  if (program_address_ == 0) {
    program_address_ = find_write_only_mapping(fd_, offset_);
  }
  return program_address_;
}

void DoorbellPage::add(QueuePair& qp) {
  watches_.push_back({qp.send_record, 0, &qp});
  qp.doorbell = this;
  qp.doorbell_position = watches_.size() - 1;
  unswept_ = unswept_ == 0 ? 0 : watches_.size();
}

void DoorbellPage::remove(QueuePair& qp) {
  swap(qp.doorbell_position, watches_.size() - 1);
  watches_.pop_back();
  unswept_ = unswept_ == 0 ? 0 : watches_.size();
}

void DoorbellPage::restart(const QueuePair& qp) { watches_[qp.doorbell_position].seen = 0; }

void DoorbellPage::swap(size_t one, size_t other) {
  std::swap(watches_[one], watches_[other]);
  watches_[one].qp->doorbell_position = one;
  watches_[other].qp->doorbell_position = other;
}

bool DoorbellPage::check(size_t position, std::vector<QueuePair*>& rung) {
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
bool DoorbellPage::take_doorbells(const Network& network, std::vector<QueuePair*>& rung) {
  std::array<uint64_t, kBuffersPerPage> doorbells;
  size_t count = 0;
  for (size_t index = 0; index < kBuffersPerPage; ++index) {
    if (const uint64_t doorbell = take(buffer(index)[0]); doorbell != 0) {
      doorbells[count++] = doorbell;
    }
  }
  counters.doorbells += count;
  for (size_t position = 0; position < std::min(watches_.size(), kBusyQps); ++position) {
    check(position, rung);
  }
  unswept_ = watches_.size() > kBusyQps ? watches_.size() : 0;
  if (unswept_ == 0) {
    return false;
  }
  bool woke = false;
  for (const uint64_t doorbell : std::span(doorbells).first(count)) {
    if (const QueuePair* qp = network.find_qp(doorbell >> 8 & mlx5::kQpnMask);
        qp != nullptr && qp->doorbell == this) {
      woke |= check(qp->doorbell_position, rung);
    }
  }
  return woke && count > 1;
}

void DoorbellPage::poll(const Network& network, bool thorough, std::vector<QueuePair*>& rung) {
  if (was_rung()) {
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

DoorbellPages::DoorbellPages(int fd) : fd_(fd) {
  const File memory(checked(memfd_create("belfry-sim-doorbells", MFD_CLOEXEC), "memfd_create"));
  checked(ftruncate(memory.get(), static_cast<off_t>(kMaxPages * page_size())), "ftruncate");
  checked(dup3(memory.get(), fd, O_CLOEXEC), "dup3");
}

uint32_t DoorbellPages::allocate(bool blueflame) {
  require(pages_.size() < kMaxPages, ENOMEM);
  pages_.push_back(std::make_unique<DoorbellPage>(fd_, pages_.size(), blueflame));
  return pages_.size() - 1;
}

DoorbellPage& DoorbellPages::at(uint32_t number) const {
  require(number < pages_.size());
  return *pages_[number];
}

}  // namespace belfry::sim
