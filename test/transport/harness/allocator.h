// The C library's allocator, watched and made to fail.
#pragma once

#include <cstdint>

namespace belfry::test::allocator {

// False under a sanitizer, which brings its own.
bool watched();

int64_t live_blocks();

// Lets `count` allocations that Belfry's module causes on this thread succeed, and fails the next.
void fail_after(uint64_t count);
// Tells whether one did fail.
bool stop_failing();

}  // namespace belfry::test::allocator
