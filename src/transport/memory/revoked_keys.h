// Keeps revoked keys from coming back. The kernel gives a freed key to the very next region of its size,
// which is often the same buffer, and a late access from the old peer would then succeed.
#pragma once

#include <array>

#include "verbs/handles.h"

namespace belfry::transport {

class RevokedKeys {
 public:
  // Moves the region to `harmless`, a few bytes of no importance, and holds it until many more have come.
  void add(verbs::MemoryRegion region, void* harmless) noexcept {
    if (ibv_rereg_mr(region.get(), IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, harmless, 1, 0) == 0) {
      held_[count_++ % held_.size()] = std::move(region);
    }
  }

 private:
  std::array<verbs::MemoryRegion, 4096> held_;  // each counts a page against the locked-memory limit
  size_t count_ = 0;
};

}  // namespace belfry::transport
