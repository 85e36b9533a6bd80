// UCX's log, at every level. Packaged UCX compiles out the levels above debug, so those are tested here and
// written as debug.
#pragma once

#include <ucs/config/global_opts.h>

#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <string_view>

#include "ucx/peek.h"

namespace belfry::ucx {

inline ucs_log_level_t log_level() {
  return peek([] { return ucs_global_opts.log_component.log_level; });
}
inline void set_log_level(ucs_log_level_t level) { ucs_global_opts.log_component.log_level = level; }
inline bool logs(ucs_log_level_t level) { return level <= log_level(); }

const char* level_name(ucs_log_level_t level);
std::optional<ucs_log_level_t> parse_level(std::string_view name);

void log(ucs_log_level_t level, std::string_view text,
         std::source_location where = std::source_location::current()) noexcept;
// No line from another of our threads comes between these.
void log(ucs_log_level_t level, std::span<const std::string> lines,
         std::source_location where = std::source_location::current()) noexcept;

// Ends the process as UCX does, with whatever UCX_HANDLE_ERRORS asks for.
[[noreturn]] void fatal(std::span<const std::string> lines,
                        std::source_location where = std::source_location::current());

}  // namespace belfry::ucx
