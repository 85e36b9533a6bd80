// A module that is loaded into another minor version of UCX would crash it. This needs only libc, so that the
// loader can ask before it opens the module.
#pragma once

#include <dlfcn.h>
#include <uct/api/version.h>

#include <array>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstring>

namespace belfry::ucx {

inline std::array<char, PATH_MAX> path_beside(const char* file, const char* name) {
  const char* slash = std::strrchr(file, '/');
  const int folder = slash == nullptr ? 0 : static_cast<int>(slash + 1 - file);
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%.*s%s", folder, file, name);
  return path;
}

// `uct_function` is any function of the libuct in use. Prints one line when the answer is no.
inline bool is_our_version(const void* uct_function) {
  // Only libucp has a version call, so ask the one that was installed with this libuct.
  Dl_info library{};
  dladdr(uct_function, &library);
  void* ucp = dlopen(path_beside(library.dli_fname, "libucp.so.0").data(), RTLD_LAZY);
  using GetVersion = void (*)(unsigned*, unsigned*, unsigned*);
  const auto get_version =
      reinterpret_cast<GetVersion>(ucp != nullptr ? dlsym(ucp, "ucp_get_version") : nullptr);
  if (get_version == nullptr) {
    std::fprintf(stderr, "belfry: not loaded: cannot tell the version of UCX: %s\n", dlerror());
    return false;
  }
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  get_version(&major, &minor, &release);
  if (major != UCT_VERNO_MAJOR || minor != UCT_VERNO_MINOR) {
    std::fprintf(stderr,
                 "belfry: not loaded: it was built for UCX %d.%d, but this process uses UCX %u.%u.%u; "
                 "rebuild it with --with-ucx=DIR\n",
                 UCT_VERNO_MAJOR, UCT_VERNO_MINOR, major, minor, release);
    return false;
  }
  return true;
}

}  // namespace belfry::ucx
