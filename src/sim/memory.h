// Protection domains, pinned memory, and the keys through which the adapter reaches it.
#pragma once

#include <array>
#include <atomic>
#include <cstring>
#include <span>
#include <vector>

#include "mlx5/wqe.h"
#include "sim/counters.h"
#include "sim/failure.h"
#include "sim/host.h"
#include "sim/posix.h"

namespace belfry::sim {

// A reference that keeps its object from being destroyed: the kernel answers EBUSY. It may be null.
template <typename T>
class Use {
 public:
  explicit Use(T* object) : object_(object) {
    if (object_ != nullptr) {
      ++object_->users;
    }
  }
  Use(const Use&) = delete;
  Use& operator=(Use&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Use() {
    if (object_ != nullptr) {
      --object_->users;
    }
  }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }

 private:
  T* object_;
};

struct ProtectionDomain {
  unsigned users = 0;
  Tally live{counters.live_pds};
};

// Faults the pages in, and counts them against the locked-memory limit.
class PinnedMemory {
 public:
  PinnedMemory(const Host& host, uint64_t address, uint64_t length, bool writable);

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  Tally pinned_;
};

class KeyTable;

class MemoryRegion {
 public:
  MemoryRegion(const Host& host, KeyTable& keys, ProtectionDomain& domain, const ib_uverbs_reg_mr& request);
  MemoryRegion(const MemoryRegion&) = delete;
  MemoryRegion& operator=(const MemoryRegion&) = delete;
  ~MemoryRegion();

  // Keeps the key.
  void change(const Host& host, ProtectionDomain& domain, const ib_uverbs_reg_mr& request);

  uint32_t key() const { return key_; }
  const ib_uverbs_reg_mr& request() const { return request_; }

  bool allows(uint32_t key, const ProtectionDomain& domain, uint32_t access) const {
    return key == key_ && &domain == domain_.get() && (request_.access_flags & access) == access;
  }

  // Null if out of bounds.
  std::byte* translate(uint64_t address, uint64_t length) const {
    const uint64_t offset = address - request_.hca_va;
    return offset <= request_.length && length <= request_.length - offset
               ? at_address(request_.start + offset)
               : nullptr;
  }

  static constexpr unsigned users = 0;

 private:
  KeyTable& keys_;
  Use<ProtectionDomain> domain_;
  std::unique_ptr<PinnedMemory> memory_;
  uint32_t key_;
  Tally live_{counters.live_mrs};
  ib_uverbs_reg_mr request_;
};

// A key is an index and a tag in its low byte. As from the kernel's cache, a freed one goes to the next
// region of its size class.
class KeyTable {
 public:
  // Processes start at different indices, so that one's key means nothing to another.
  explicit KeyTable(unsigned process_slot) : first_index_(0x100 + process_slot * 0x4000) {}

  uint32_t add(const MemoryRegion& region, uint64_t length);
  void remove(uint32_t key);
  bool is_registered(uintptr_t address) const;

  const MemoryRegion* find(uint32_t key, const ProtectionDomain& domain, uint32_t access) const {
    const uint32_t index = (key >> 8) - first_index_;
    const MemoryRegion* region = index < entries_.size() ? entries_[index].region : nullptr;
    return region != nullptr && region->allows(key, domain, access) ? region : nullptr;
  }

  // Null if the access is refused.
  std::byte* translate(uint32_t key, const ProtectionDomain& domain, uint32_t access, uint64_t address,
                       uint64_t length) const {
    const MemoryRegion* region = find(key, domain, access);
    return region == nullptr ? nullptr : region->translate(address, length);
  }

  // Places `data` at `offset` in a scatter list. Like the hardware it checks only the bytes that it writes.
  MaybeFailure scatter(std::span<const mlx5::DataSegment> list, const ProtectionDomain& domain,
                       uint64_t offset, std::span<const std::byte> data) const;

 private:
  struct Entry {
    const MemoryRegion* region;
    uint32_t next_free;
    uint8_t size_class;
  };

  uint32_t first_index_;
  std::vector<Entry> entries_;
  std::array<uint32_t, 64> newest_free_{};  // of each class; an index plus 1, or 0 for none
};

constexpr uint64_t length_of(const mlx5::DataSegment& segment) {
  const uint32_t length = segment.length.get() & ~mlx5::kInlineFlag;
  return length == 0 ? uint64_t{1} << 31 : length;
}

uint64_t capacity_of(std::span<const mlx5::DataSegment> list);

// Programs poll the end of a buffer to learn that all of it has arrived, so the last word lands last.
inline void place(std::byte* target, std::span<const std::byte> data) {
  constexpr size_t kWord = sizeof(uint64_t);
  if (data.size() <= kWord) {
    std::memcpy(target, data.data(), data.size());
    return;
  }
  const size_t body = data.size() - kWord;
  std::memcpy(target, data.data(), body);
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(target + body, &data[body], kWord);
}

}  // namespace belfry::sim
