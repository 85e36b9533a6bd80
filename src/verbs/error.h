#pragma once

#include <cerrno>
#include <string>
#include <system_error>

namespace belfry::verbs {

// Set-up reports failure by std::system_error. A setting that cannot be met is std::invalid_argument.
[[noreturn]] void throw_error(int code, const std::string& what);

// For calls that return null and set errno.
template <typename T>
T* created(T* object, const char* call) {
  if (object == nullptr) {
    throw_error(errno, call);
  }
  return object;
}

// For calls that return an errno value, or -1 and set errno.
inline void check(int result, const char* call) {
  if (result != 0) {
    throw_error(result > 0 ? result : errno, call);
  }
}

}  // namespace belfry::verbs
