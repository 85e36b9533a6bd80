// A real adapter holds on to registered pages, so a program may unmap them while work is still in flight.
// Here the adapter's copy would crash the program. Instead it gets blank pages, until the end of its step.
#pragma once

#include <vector>

#include "sim/lock.h"
#include "sim/memory.h"
#include "sim/signals.h"

namespace belfry::sim {

// One in a process.
class SparePages {
 public:
  SparePages(const Lock& lock, const KeyTable& keys);
  SparePages(const SparePages&) = delete;
  SparePages& operator=(const SparePages&) = delete;
  ~SparePages();

  void take_back() {
    // The handler runs in the middle of this thread's copies.
    std::atomic_signal_fence(std::memory_order_acquire);
    if (!pages_.empty()) {
      unmap_all();
    }
  }

 private:
  static void handle_fault(int signal, siginfo_t* info, void* context);
  bool lend(uintptr_t address);
  void unmap_all();

  static ChainedHandler handler;

  const Lock& lock_;
  const KeyTable& keys_;
  std::vector<uintptr_t> pages_;
};

}  // namespace belfry::sim
