#include "transport/harness/allocator.h"

#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <span>
#include <string_view>
#include <utility>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define BELFRY_WATCH_ALLOCATOR 0
#else
#define BELFRY_WATCH_ALLOCATOR 1
#endif

namespace belfry::test::allocator {
namespace {

struct Library {
  std::string_view name;
  uintptr_t begin = 0;
  uintptr_t end = 0;

  void locate() {
    dl_iterate_phdr(
        [](dl_phdr_info* info, size_t /*size*/, void* self) {
          auto& library = *static_cast<Library*>(self);
          if (!std::string_view(info->dlpi_name).contains(library.name)) {
            return 0;
          }
          library.begin = info->dlpi_addr;
          for (const auto& segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
            library.end = std::max(library.end, info->dlpi_addr + segment.p_vaddr + segment.p_memsz);
          }
          return 1;
        },
        this);
  }

  // Of its innermost frame; the stack's size if it has none.
  size_t depth_in(std::span<void* const> stack) const {
    const auto is_ours = [&](void* frame) {
      return reinterpret_cast<uintptr_t>(frame) - begin < end - begin;
    };
    return std::ranges::find_if(stack, is_ours) - stack.begin();
  }
};

Library module{"libuct_belfry"};
Library verbs{"libibverbs.so"};
Library ucs{"libucs.so"};            // it crashes when a strdup fails
Library simulator{"libbelfry_sim"};  // it stands for the kernel, whose failures are faults of their own
std::atomic<int64_t> live;
thread_local bool armed = false;
thread_local bool persists = false;
thread_local uint64_t allowed = 0;
thread_local Victim victim = Victim::kNone;

[[maybe_unused]] bool should_fail() {
  if (!std::exchange(armed, false)) {
    return false;
  }
  std::array<void*, 64> frames{};
  const auto stack = std::span(frames).first(backtrace(frames.data(), frames.size()));
  const size_t depth = module.depth_in(stack);
  const bool is_ours =
      depth != stack.size() && ucs.depth_in(stack) >= depth && simulator.depth_in(stack) >= depth;
  const bool fails = is_ours && (victim != Victim::kNone || allowed-- == 0);
  if (fails && victim == Victim::kNone) {
    victim = verbs.depth_in(stack) < depth ? Victim::kVerbs : Victim::kBelfry;
  }
  armed = !fails || persists;
  return fails;
}

template <typename Allocate>
void* watch(const Allocate& allocate) {
  if (should_fail()) {
    errno = ENOMEM;
    return nullptr;
  }
  void* block = allocate();
  live.fetch_add(block != nullptr ? 1 : 0, std::memory_order_relaxed);
  return block;
}

}  // namespace

bool watched() { return BELFRY_WATCH_ALLOCATOR != 0; }

int64_t live_blocks() { return live; }

void fail_after(uint64_t count, Failing failing) {
  module.locate();
  verbs.locate();
  ucs.locate();
  simulator.locate();
  allowed = count;
  persists = failing == Failing::kFromThenOn;
  victim = Victim::kNone;
  armed = true;
}

Victim stop_failing() {
  armed = false;
  return victim;
}

}  // namespace belfry::test::allocator

#if BELFRY_WATCH_ALLOCATOR
#pragma GCC visibility push(default)
extern "C" {

using belfry::test::allocator::live;
using belfry::test::allocator::watch;

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void __libc_free(void* block);

void* malloc(size_t size) noexcept {
  return watch([=] { return __libc_malloc(size); });
}

void* calloc(size_t count, size_t size) noexcept {
  return watch([=] { return __libc_calloc(count, size); });
}

void* realloc(void* block, size_t size) noexcept {
  return watch([=] {
    live.fetch_sub(block != nullptr ? 1 : 0, std::memory_order_relaxed);
    return __libc_realloc(block, size);
  });
}

void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return watch([=] { return __libc_memalign(alignment, size); });
}

void* memalign(size_t alignment, size_t size) noexcept { return aligned_alloc(alignment, size); }

int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
  *block = aligned_alloc(alignment, size);
  return *block == nullptr ? ENOMEM : 0;
}

void free(void* block) noexcept {
  live.fetch_sub(block != nullptr ? 1 : 0, std::memory_order_relaxed);
  __libc_free(block);
}
}
#pragma GCC visibility pop
#endif
