// Ownership and status checks for UCX's handles.
#pragma once

#include <ucs/type/status.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "verbs/handles.h"

namespace belfry::bench {

inline void check(ucs_status_t status, const char* what) {
  if (status != UCS_OK && status != UCS_INPROGRESS) {
    throw std::runtime_error(std::string(what) + ": " + ucs_status_string(status));
  }
}

template <typename Handle, auto kRelease>
using Owned = verbs::Owner<std::remove_pointer_t<Handle>, kRelease>;

// Calls a function of UCX's usual shape, whose last parameter receives the new handle.
template <typename Owner, typename Create, typename... Arguments>
Owner make(const char* what, Create create, Arguments... arguments) {
  typename Owner::pointer handle = nullptr;
  check(create(arguments..., &handle), what);
  return Owner(handle);
}

}  // namespace belfry::bench
