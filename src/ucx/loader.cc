// Preloaded, to open the module when a process first asks UCX for its components. Preloading the module
// itself would bring UCX, and its signal handlers, into every process.
#include <pthread.h>

#include "ucx/version_guard.h"

namespace {

using QueryComponents = int8_t (*)(void*, void*);
QueryComponents real_query = nullptr;

void load_module() {
  // RTLD_NEXT would miss a libuct that came in through an MPI library's own dlopen.
  void* uct = dlopen("libuct.so.0", RTLD_LAZY | RTLD_NOLOAD);
  void* query = dlsym(uct != nullptr ? uct : RTLD_NEXT, "uct_query_components");
  real_query = reinterpret_cast<QueryComponents>(query);
  if (query == nullptr || !belfry::ucx::is_our_version(query)) {
    return;
  }
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&load_module), &self);
  if (dlopen(belfry::ucx::path_beside(self.dli_fname, "libuct_belfry.so.0").data(), RTLD_LAZY) == nullptr) {
    std::fprintf(stderr, "belfry: not loaded: %s\n", dlerror());
  }
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int8_t uct_query_components(void* components, void* count) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_module);
  constexpr int8_t kNoDevice = -14;
  return real_query != nullptr ? real_query(components, count) : kNoDevice;
}
