// For what is read without a lock on purpose, where a stale value does no harm.
#pragma once

#ifdef __SANITIZE_THREAD__
extern "C" void AnnotateIgnoreReadsBegin(const char* file, int line);
extern "C" void AnnotateIgnoreReadsEnd(const char* file, int line);
#endif

namespace belfry::ucx {

// Calls `read`, and tells ThreadSanitizer so. An attribute would not cover what `read` calls.
[[gnu::always_inline]] inline auto peek(const auto& read) {
#ifdef __SANITIZE_THREAD__
  struct Scope {
    Scope() { AnnotateIgnoreReadsBegin(__FILE__, __LINE__); }
    ~Scope() { AnnotateIgnoreReadsEnd(__FILE__, __LINE__); }
  } const scope;
#endif
  return read();
}

}  // namespace belfry::ucx
