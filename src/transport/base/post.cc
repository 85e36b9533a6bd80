#include "transport/base/post.h"

#include <cstdio>

namespace belfry::transport {

ucs_status_t refuse(const Interface& interface, size_t value, size_t most, const char* what) noexcept {
  if (what == nullptr) {
    return UCS_ERR_UNSUPPORTED;
  }
  std::array<char, 160> line{};
  std::snprintf(line.data(), line.size(), "Invalid %s: %zu (expected: <= %zu) on %s", what, value, most,
                interface.name());
  ucx::log(UCS_LOG_LEVEL_ERROR, line.data());
  return UCS_ERR_INVALID_PARAM;
}

}  // namespace belfry::transport
