// Reports each store to chosen pages. A page is write-protected; the fault opens it and single-steps the
// store, and the trap after that closes it again. Other threads' stores can slip through while a page is
// open.
#pragma once

#include <csignal>
#include <cstdint>
#include <map>

#include "sim/lock.h"
#include "sim/signals.h"

namespace belfry::sim {

// One in a process. Its calls and its listener's are made with the lock held.
class WriteTrap {
 public:
  class Listener {
   public:
    virtual void before_write(uintptr_t address) = 0;
    virtual void after_write(uintptr_t address) = 0;

   protected:
    ~Listener() = default;
  };

  WriteTrap(Lock& lock, Listener& listener);
  WriteTrap(const WriteTrap&) = delete;
  WriteTrap& operator=(const WriteTrap&) = delete;
  ~WriteTrap();

  // These count, page by page.
  void watch(uintptr_t address);
  void unwatch(uintptr_t address);

  // For a page that has been unmapped.
  void forget(uintptr_t address);

 private:
  static void handle_fault(int signal, siginfo_t* info, void* context);
  static void handle_step(int signal, siginfo_t* info, void* context);

  static ChainedHandler fault_handler;
  static ChainedHandler step_handler;

  Lock& lock_;
  Listener& listener_;
  std::map<uintptr_t, unsigned> pages_;
};

}  // namespace belfry::sim
