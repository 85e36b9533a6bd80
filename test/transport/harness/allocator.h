// The C library's allocator, watched and made to fail.
#pragma once

#include <cstdint>

namespace belfry::test::allocator {

// False under a sanitizer, which brings its own.
bool watched();

int64_t live_blocks();

// Lets `count` allocations that Belfry's module causes on this thread succeed, and fails the next.
enum class Failing { kOnce, kFromThenOn };
void fail_after(uint64_t count, Failing failing = Failing::kOnce);

// Whose allocation failed. Those that UCX makes for the module never do.
enum class Victim { kNone, kBelfry, kVerbs };
Victim stop_failing();

}  // namespace belfry::test::allocator
