// For the functions that the simulator exports in place of another library's.
#pragma once

#include <dlfcn.h>

#define BELFRY_SIM_EXPORT extern "C" __attribute__((visibility("default")))

namespace belfry::sim {

// The definition that ours hides. A `library` that a plug-in brought in is not in the global scope.
template <typename Function>
Function* original(const char* name, const char* library = nullptr) {
  void* found = dlsym(RTLD_NEXT, name);
  if (void* handle =
          found == nullptr && library != nullptr ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : nullptr) {
    found = dlsym(handle, name);  // the handle stays open, so the address stays good
  }
  return reinterpret_cast<Function*>(found);
}

}  // namespace belfry::sim
