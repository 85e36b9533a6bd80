#include "sim/spare_pages.h"

#include <sys/syscall.h>

namespace belfry::sim {
namespace {

std::atomic<SparePages*> current;

}  // namespace

ChainedHandler SparePages::handler(SIGSEGV, SparePages::handle_fault);

SparePages::SparePages(const Lock& lock, const KeyTable& keys) : lock_(lock), keys_(keys) {
  current = this;
  // Only once: a handler that the program puts in front may itself pass signals on to this one.
  [[maybe_unused]] static const bool once = (handler.install(), true);
}

SparePages::~SparePages() { current = nullptr; }

void SparePages::handle_fault(int /*signal*/, siginfo_t* info, void* context) {
  SparePages* spares = current;
  if (spares == nullptr || info->si_code != SEGV_MAPERR ||
      !spares->lend(reinterpret_cast<uintptr_t>(info->si_addr))) {
    handler.pass_on(info, context);
  }
}

// Raw system calls, which UCX's memory hooks do not see.
bool SparePages::lend(uintptr_t address) {
  if (!lock_.is_mine() || !keys_.is_registered(address)) {
    return false;
  }
  const uintptr_t page = address / page_size() * page_size();
  if (syscall(SYS_mmap, page, page_size(), PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == -1) {
    return errno == EEXIST;
  }
  pages_.push_back(page);
  return true;
}

void SparePages::unmap_all() {
  for (const uintptr_t page : pages_) {
    syscall(SYS_munmap, page, page_size());
  }
  pages_.clear();
}

}  // namespace belfry::sim
