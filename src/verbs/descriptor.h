#pragma once

#include <unistd.h>

#include <utility>

#include "verbs/error.h"

namespace belfry::verbs {

class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  // Throws if the call has failed.
  Descriptor(int fd, const char* call) : fd_(fd) { check(fd < 0 ? -1 : 0, call); }
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) {
      close(fd_);
    }
  }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

}  // namespace belfry::verbs
