// Where libibverbs meets the kernel. mmap() is left alone, since UCX hooks it too: the device file is
// replaced by one that can really be mapped.
#undef _FORTIFY_SOURCE  // it would define some of these functions inline

#include <dirent.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <climits>
#include <cstdarg>
#include <cstdio>

#include "sim/interpose.h"
#include "sim/runtime.h"
#include "sim/sysfs.h"

namespace belfry::sim {
namespace {

template <typename Work>
auto as_system_call(Work work) noexcept -> decltype(work()) {
  try {
    return work();
  } catch (const std::system_error& error) {
    errno = error.code().value();
  } catch (const std::exception&) {
    errno = ENOMEM;
  }
  return -1;
}

Runtime& runtime() {
  Runtime* started = Runtime::get();
  require(started != nullptr, ENODEV);
  return *started;
}

// Calls the original with the path, moved into the simulated tree if it belongs there.
template <typename Call>
auto redirected(const char* path, Call call) {
  if (path == nullptr || !is_simulated_path(path)) {
    return call(path);
  }
  std::array<char, PATH_MAX> moved{};  // stays empty, which is no file, if the simulator cannot start
  if (const Runtime* started = Runtime::get()) {
    std::snprintf(moved.data(), moved.size(), "%s%s", started->root().c_str(), path);
  }
  return call(moved.data());
}

template <typename Call>
int open_path(const char* path, Call call) {
  const std::string_view name = path == nullptr ? "" : path;
  if (name.starts_with(kDeviceNodePrefix) && name.size() == kDeviceNodePrefix.size() + 1) {
    return as_system_call([&] { return runtime().open_device(name.back() - '0'); });
  }
  return redirected(path, call);
}

mode_t take_mode(int flags, va_list arguments) {
  return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
}

}  // namespace
}  // namespace belfry::sim

using namespace belfry::sim;

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are lists

// `parameters` has a `path`, and `arguments` passes `moved` in its place.
#define BELFRY_SIM_REDIRECT(Result, name, parameters, arguments)                \
  BELFRY_SIM_EXPORT Result belfry_sim_##name parameters __asm__(#name);         \
  Result belfry_sim_##name parameters {                                         \
    static auto* const next = original<Result parameters>(#name);               \
    return redirected(path, [&](const char* moved) { return next arguments; }); \
  }

#define BELFRY_SIM_OPEN(name, parameters, arguments)                           \
  BELFRY_SIM_EXPORT int belfry_sim_##name parameters __asm__(#name);           \
  int belfry_sim_##name parameters {                                           \
    static auto* const next = original<int parameters>(#name);                 \
    va_list rest;                                                              \
    va_start(rest, flags);                                                     \
    const mode_t mode = take_mode(flags, rest);                                \
    va_end(rest);                                                              \
    return open_path(path, [&](const char* moved) { return next arguments; }); \
  }

// NOLINTEND(bugprone-macro-parentheses)

BELFRY_SIM_OPEN(open, (const char* path, int flags, ...), (moved, flags, mode))
BELFRY_SIM_OPEN(open64, (const char* path, int flags, ...), (moved, flags, mode))
BELFRY_SIM_OPEN(openat, (int folder, const char* path, int flags, ...), (folder, moved, flags, mode))
BELFRY_SIM_OPEN(openat64, (int folder, const char* path, int flags, ...), (folder, moved, flags, mode))
BELFRY_SIM_REDIRECT(int, __open_2, (const char* path, int flags), (moved, flags))
BELFRY_SIM_REDIRECT(FILE*, fopen, (const char* path, const char* mode), (moved, mode))
BELFRY_SIM_REDIRECT(FILE*, fopen64, (const char* path, const char* mode), (moved, mode))
BELFRY_SIM_REDIRECT(DIR*, opendir, (const char* path), (moved))
BELFRY_SIM_REDIRECT(int, stat, (const char* path, void* status), (moved, status))
BELFRY_SIM_REDIRECT(int, stat64, (const char* path, void* status), (moved, status))
BELFRY_SIM_REDIRECT(int, lstat, (const char* path, void* status), (moved, status))
BELFRY_SIM_REDIRECT(int, lstat64, (const char* path, void* status), (moved, status))
BELFRY_SIM_REDIRECT(int, __xstat, (int version, const char* path, void* status), (version, moved, status))
BELFRY_SIM_REDIRECT(int, statx, (int folder, const char* path, int flags, unsigned mask, void* status),
                    (folder, moved, flags, mask, status))
BELFRY_SIM_REDIRECT(char*, realpath, (const char* path, char* result), (moved, result))
BELFRY_SIM_REDIRECT(char*, __realpath_chk, (const char* path, char* result, size_t size),
                    (moved, result, size))
BELFRY_SIM_REDIRECT(ssize_t, readlink, (const char* path, char* result, size_t size), (moved, result, size))

BELFRY_SIM_EXPORT int access(const char* path, int mode) noexcept {
  static auto* const next = original<int(const char*, int)>("access");
  const int result = redirected(path, [&](const char* moved) { return next(moved, mode); });
  if (result == 0 && mode != F_OK && std::string_view(path).starts_with(kDeviceNodePrefix)) {
    return as_system_call([] {
      require(runtime().settings().host.node_error == 0, EACCES);
      return 0;
    });
  }
  return result;
}

BELFRY_SIM_EXPORT ssize_t write(int fd, const void* data, size_t size) {
  static auto* const next = original<ssize_t(int, const void*, size_t)>("write");
  if (!Runtime::owns(fd)) {
    return next(fd, data, size);
  }
  return as_system_call([&] {
    runtime().execute(fd, {static_cast<const std::byte*>(data), size});
    return static_cast<ssize_t>(size);
  });
}

BELFRY_SIM_EXPORT int ioctl(int fd, unsigned long request, ...) noexcept {
  static auto* const next = original<int(int, unsigned long, ...)>("ioctl");
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (request != RDMA_VERBS_IOCTL || !Runtime::owns(fd)) {
    return next(fd, request, argument);
  }
  return as_system_call([&] {
    runtime().control(fd, *static_cast<ib_uverbs_ioctl_hdr*>(argument));
    return 0;
  });
}

BELFRY_SIM_EXPORT int close(int fd) {
  static auto* const next = original<int(int)>("close");
  if (Runtime::owns(fd)) {
    Runtime::close(fd);
  }
  return next(fd);
}

// Without netlink libibverbs looks in sysfs, where it finds the simulated devices and no real ones.
BELFRY_SIM_EXPORT int socket(int domain, int type, int protocol) noexcept {
  static auto* const next = original<int(int, int, int)>("socket");
  if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
    errno = EPROTONOSUPPORT;
    return -1;
  }
  return next(domain, type, protocol);
}
