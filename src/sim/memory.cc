#include "sim/memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <bit>

namespace belfry::sim {
namespace {

constexpr uint32_t kWriteAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;

constexpr uint32_t kMaxIndices = 1U << 23;

uint64_t memlock_limit(const Host& host) {
  rlimit limit{};
  return host.obeys_rlimit && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 ? limit.rlim_cur : host.memlock;
}

// The whole pages around a range.
std::span<std::byte> pages_of(uint64_t address, uint64_t length) {
  const uint64_t page = page_size();
  require(length != 0 && address + length >= address && address + length + page > address);
  const uint64_t first = address / page * page;
  return {at_address(first), (address + length + page - 1) / page * page - first};
}

void fault_in(std::span<std::byte> pages, bool writable) {
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  // Kernels before 5.14 refuse this advice even for no pages; there the first access faults them in.
  require(madvise(pages.data(), pages.size(), advice) == 0 || madvise(nullptr, 0, advice) != 0, EFAULT);
}

// Returns the bytes in the pages.
uint64_t pin(const Host& host, uint64_t address, uint64_t length, bool writable) {
  const std::span pages = pages_of(address, length);
  const uint64_t limit = memlock_limit(host);
  require(limit != 0, EPERM);
  require(pages.size() <= limit && counters.pinned_bytes <= limit - pages.size(), ENOMEM);
  fault_in(pages, writable);
  return pages.size();
}

bool is_writable(const ib_uverbs_reg_mr& request) { return (request.access_flags & kWriteAccess) != 0; }

std::unique_ptr<PinnedMemory> pin_region(const Host& host, const ib_uverbs_reg_mr& request) {
  return std::make_unique<PinnedMemory>(host, request.start, request.length, is_writable(request));
}

}  // namespace

PinnedMemory::PinnedMemory(const Host& host, uint64_t address, uint64_t length, bool writable)
    : data_(at_address(address)), pinned_(counters.pinned_bytes, pin(host, address, length, writable)) {}

MemoryRegion::MemoryRegion(const Host& host, KeyTable& keys, ProtectionDomain& domain,
                           const ib_uverbs_reg_mr& request)
    : keys_(keys),
      domain_(&domain),
      memory_(pin_region(host, request)),
      key_(keys.add(*this, request.length)),
      request_(request) {}

MemoryRegion::~MemoryRegion() { keys_.remove(key_); }

void MemoryRegion::change(const Host& host, ProtectionDomain& domain, const ib_uverbs_reg_mr& request) {
  if (request.start != request_.start || request.length != request_.length) {
    memory_ = pin_region(host, request);
  } else {
    fault_in(pages_of(request.start, request.length), is_writable(request));
  }
  domain_ = Use(&domain);
  request_ = request;
}

uint32_t KeyTable::add(const MemoryRegion& region, uint64_t length) {
  const auto size_class = static_cast<uint8_t>(std::bit_width((length - 1) / (4 * page_size())));
  uint32_t& newest_free = newest_free_[size_class];
  if (newest_free == 0) {
    require(entries_.size() < kMaxIndices, ENOMEM);
    entries_.push_back({.region = nullptr, .next_free = 0, .size_class = size_class});
    newest_free = entries_.size();
  }
  const uint32_t index = newest_free - 1;
  newest_free = entries_[index].next_free;
  entries_[index].region = &region;
  return (first_index_ + index) << 8 | static_cast<uint8_t>(index + 1);
}

void KeyTable::remove(uint32_t key) {
  const uint32_t index = (key >> 8) - first_index_;
  Entry& entry = entries_[index];
  entry.region = nullptr;
  entry.next_free = std::exchange(newest_free_[entry.size_class], index + 1);
}

bool KeyTable::is_registered(uintptr_t address) const {
  return std::ranges::any_of(entries_, [address](const Entry& entry) {
    return entry.region != nullptr &&
           address - entry.region->request().start < entry.region->request().length;
  });
}

MaybeFailure KeyTable::scatter(std::span<const mlx5::DataSegment> list, const ProtectionDomain& domain,
                               uint64_t offset, std::span<const std::byte> data) const {
  for (const mlx5::DataSegment& segment : list) {
    if (data.empty()) {
      break;
    }
    const uint64_t length = length_of(segment);
    if (offset >= length) {
      offset -= length;
      continue;
    }
    const size_t size = std::min(length - offset, data.size());
    const MemoryRegion* region = find(segment.lkey.get(), domain, IBV_ACCESS_LOCAL_WRITE);
    if (region == nullptr) {
      return kBadTargetKey;
    }
    std::byte* target = region->translate(segment.address.get() + offset, size);
    if (target == nullptr) {
      return kTargetOutOfBounds;
    }
    place(target, data.first(size));
    data = data.subspan(size);
    offset = 0;
  }
  return data.empty() ? MaybeFailure() : kTargetTooShort;
}

uint64_t capacity_of(std::span<const mlx5::DataSegment> list) {
  uint64_t capacity = 0;
  for (const mlx5::DataSegment& segment : list) {
    capacity += length_of(segment);
  }
  return capacity;
}

}  // namespace belfry::sim
