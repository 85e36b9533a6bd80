// Owners of operating-system handles, and errors that carry an errno.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

#include "verbs/descriptor.h"

namespace belfry::sim {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;
using Time = Clock::time_point;

// Refuses a kernel command.
inline void require(bool condition, int error = EINVAL) {
  if (!condition) {
    throw std::system_error(error, std::generic_category());
  }
}

// Passes on the result of a system call that succeeded.
template <typename T>
T checked(T result, const std::string& what) {
  if (result < 0) {
    throw std::system_error(errno, std::generic_category(), what);
  }
  return result;
}

inline size_t page_size() { return static_cast<size_t>(getpagesize()); }

// Addresses reach an adapter as integers.
template <typename T = std::byte>
T* at_address(uint64_t address) {
  return reinterpret_cast<T*>(address);
}

using File = verbs::Descriptor;

struct Unmap {
  size_t size;
  void operator()(void* address) const { munmap(address, size); }
};

template <typename T>
using Mapping = std::unique_ptr<T, Unmap>;

template <typename T>
Mapping<T> map_shared(int fd, size_t size, size_t offset = 0) {
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, static_cast<off_t>(offset));
  checked(address == MAP_FAILED ? -1 : 0, "mmap");
  return Mapping<T>(static_cast<T*>(address), Unmap{size});
}

}  // namespace belfry::sim
