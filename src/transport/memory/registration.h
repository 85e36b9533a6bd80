#pragma once

#include <atomic>

#include "mlx5/big_endian.h"
#include "verbs/device.h"

namespace belfry::transport {

// A memory region that the key ledger knows of.
class Registration {
 public:
  Registration(const verbs::Device& device, void* address, size_t length, unsigned access);
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  ~Registration() { surrender(); }

  const ibv_mr& region() const { return *region_; }
  unsigned access() const { return access_; }
  mlx5::Be32 lkey() const { return mlx5::Be32(region_->lkey); }
  // Ends it, all but the region itself.
  verbs::MemoryRegion surrender() noexcept;

  std::atomic<bool> is_revoked = false;  // a peer may still try its key

 private:
  const verbs::Device& device_;
  verbs::MemoryRegion region_;
  unsigned access_;
};

// What a uct_mem_h points to.
struct MemoryHandle {
  mlx5::Be32 lkey;
  Registration* registration;
  void* cache_entry;  // null when the handle owns the registration

  static const MemoryHandle& of(const void* handle) { return *static_cast<const MemoryHandle*>(handle); }
};

}  // namespace belfry::transport
