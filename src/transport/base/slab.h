// Storage for many objects of one size, with no header on each, that can still be listed and numbered.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

namespace belfry::transport {

class Slab {
 public:
  explicit Slab(size_t object_size) : size_(object_size) {}

  size_t count() const { return count_; }
  size_t capacity() const { return used_.size(); }

  void* allocate() {
    if (free_ == kNone) {
      if (capacity() == chunks_.size() * kPerChunk) {
        chunks_.push_back(std::make_unique_for_overwrite<std::byte[]>(kPerChunk * size_));
      }
      first_slots_.try_emplace(chunks_.back().get(), capacity());
      used_.push_back(false);
      release_slot(capacity() - 1);
    }
    const uint32_t slot = free_;
    free_ = *static_cast<uint32_t*>(address(slot));
    used_[slot] = true;
    ++count_;
    return address(slot);
  }

  uint32_t slot_of(const void* object) const {
    const auto* at = static_cast<const std::byte*>(object);
    const auto& [start, first_slot] = *std::prev(first_slots_.upper_bound(at));
    return first_slot + (at - start) / size_;
  }

  void release(const void* object) {
    release_slot(slot_of(object));
    --count_;
  }

  // Null for a slot that is not in use.
  void* find(uint32_t slot) const { return slot < capacity() && used_[slot] ? address(slot) : nullptr; }

 private:
  static constexpr uint32_t kPerChunk = 128;
  static constexpr uint32_t kNone = UINT32_MAX;

  void* address(uint32_t slot) const { return &chunks_[slot / kPerChunk][slot % kPerChunk * size_]; }

  void release_slot(uint32_t slot) {
    used_[slot] = false;
    *static_cast<uint32_t*>(address(slot)) = free_;
    free_ = slot;
  }

  size_t size_;
  size_t count_ = 0;
  uint32_t free_ = kNone;
  std::vector<std::unique_ptr<std::byte[]>> chunks_;
  std::map<const std::byte*, uint32_t> first_slots_;  // by chunk
  std::vector<bool> used_;
};

}  // namespace belfry::transport
