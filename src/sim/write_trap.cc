#include "sim/write_trap.h"

#include <ucontext.h>

#include <array>
#include <cstring>

#include "sim/posix.h"

namespace belfry::sim {
namespace {

constexpr size_t kMaskSize = NSIG / 8;  // in a signal frame, where it is shorter than a sigset_t

// The store that a thread is stepping over. It may straddle two pages.
struct Store {
  std::array<uintptr_t, 2> addresses;
  unsigned count;
  bool took_lock;  // otherwise the store is the adapter's own
  sigset_t mask;
};

thread_local Store store __attribute__((tls_model("initial-exec")));

std::atomic<WriteTrap*> current;
std::atomic<pid_t> current_pid;  // a forked child inherits the handlers, but not the adapter

uintptr_t page_of(uintptr_t address) { return address / page_size() * page_size(); }

void set_writable(uintptr_t address, bool writable) {
  mprotect(at_address(page_of(address)), page_size(), PROT_READ | (writable ? PROT_WRITE : 0));
}

void set_single_step([[maybe_unused]] ucontext_t& context, [[maybe_unused]] bool on) {
#ifdef __x86_64__
  constexpr greg_t kTrapFlag = 0x100;
  greg_t& flags = context.uc_mcontext.gregs[REG_EFL];
  flags = on ? flags | kTrapFlag : flags & ~kTrapFlag;
#endif
}

}  // namespace

ChainedHandler WriteTrap::fault_handler(SIGSEGV, WriteTrap::handle_fault);
ChainedHandler WriteTrap::step_handler(SIGTRAP, WriteTrap::handle_step);

WriteTrap::WriteTrap(Lock& lock, Listener& listener) : lock_(lock), listener_(listener) {
  current_pid = getpid();
  current = this;
}

WriteTrap::~WriteTrap() {
  for (const auto& [page, watchers] : pages_) {
    set_writable(page, true);
  }
  current = nullptr;
}

void WriteTrap::watch(uintptr_t address) {
  // Each time, in case the program has set its own handlers since.
  fault_handler.install();
  step_handler.install();
  if (pages_[page_of(address)]++ == 0) {
    set_writable(address, false);
  }
}

void WriteTrap::unwatch(uintptr_t address) {
  if (const auto page = pages_.find(page_of(address)); page != pages_.end() && --page->second == 0) {
    set_writable(address, true);
    pages_.erase(page);
  }
}

void WriteTrap::forget(uintptr_t address) { pages_.erase(page_of(address)); }

void WriteTrap::handle_fault(int /*signal*/, siginfo_t* info, void* context) {
  WriteTrap* trap = current_pid == getpid() ? current.load() : nullptr;
  if (trap == nullptr || info->si_code != SEGV_ACCERR || store.count == store.addresses.size()) {
    fault_handler.pass_on(info, context);
    return;
  }
  const int saved_errno = errno;
  auto& interrupted = *static_cast<ucontext_t*>(context);
  const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  const bool takes_lock = !trap->lock_.is_mine();
  if (takes_lock) {
    trap->lock_.lock();
  }
  if (!trap->pages_.contains(page_of(address))) {
    if (takes_lock) {
      trap->lock_.unlock();
    }
    // The page may have been given back while we waited; then the store will work now.
    if (madvise(at_address(page_of(address)), page_size(), MADV_POPULATE_WRITE) != 0) {
      fault_handler.pass_on(info, context);
    }
    return;
  }
  if (store.count == 0) {
    store.took_lock = takes_lock;
    // No other handler may run between the two of ours.
    std::memcpy(&store.mask, &interrupted.uc_sigmask, kMaskSize);
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, SIGSEGV);
    sigdelset(&others, SIGTRAP);
    std::memcpy(&interrupted.uc_sigmask, &others, kMaskSize);
  }
  store.addresses[store.count++] = address;
  if (store.took_lock) {
    trap->listener_.before_write(address);
  }
  set_writable(address, true);
  set_single_step(interrupted, true);
  errno = saved_errno;
}

void WriteTrap::handle_step(int /*signal*/, siginfo_t* info, void* context) {
  if (store.count == 0) {
    step_handler.pass_on(info, context);
    return;
  }
  const int saved_errno = errno;
  WriteTrap& trap = *current;
  auto& interrupted = *static_cast<ucontext_t*>(context);
  set_single_step(interrupted, false);
  std::memcpy(&interrupted.uc_sigmask, &store.mask, kMaskSize);
  for (; store.count > 0; --store.count) {
    set_writable(store.addresses[store.count - 1], false);
    if (store.took_lock) {
      trap.listener_.after_write(store.addresses[store.count - 1]);
    }
  }
  if (store.took_lock) {
    trap.lock_.unlock();
  }
  errno = saved_errno;
}

}  // namespace belfry::sim
