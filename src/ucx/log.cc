#include "ucx/log.h"

#include <pthread.h>
#include <strings.h>
#include <ucs/sys/compiler_def.h>
// After compiler_def.h, which it needs but does not include.
#include <ucs/debug/log_def.h>

#include <algorithm>
#include <memory>
#include <mutex>

#include "ucx/abi.h"

namespace belfry::ucx {
namespace {

std::recursive_mutex& log_mutex() {
  static std::recursive_mutex mutex;
  // The thread that held it is not in a forked child.
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { std::construct_at(&mutex); });
  return mutex;
}

}  // namespace

const char* level_name(ucs_log_level_t level) { return ucs_log_level_names[level]; }

std::optional<ucs_log_level_t> parse_level(std::string_view name) {
  for (int level = UCS_LOG_LEVEL_FATAL; level < UCS_LOG_LEVEL_LAST; ++level) {
    if (strcasecmp(std::string(name).c_str(), ucs_log_level_names[level]) == 0) {
      return static_cast<ucs_log_level_t>(level);
    }
  }
  return std::nullopt;
}

void log(ucs_log_level_t level, std::string_view text, std::source_location where) noexcept {
  if (logs(level)) {
    const std::scoped_lock lock(log_mutex());
    ucs_log_dispatch(where.file_name(), where.line(), "belfry", std::min(level, UCS_LOG_LEVEL_DEBUG),
                     &ucs_global_opts.log_component, "%.*s", static_cast<int>(text.size()), text.data());
  }
}

void log(ucs_log_level_t level, std::span<const std::string> lines, std::source_location where) noexcept {
  const std::scoped_lock lock(log_mutex());
  for (const std::string& line : lines) {
    log(level, line, where);
  }
}

void fatal(std::span<const std::string> lines, std::source_location where) {
  // UCX writes a fatal message to standard error only.
  if (ucs_global_opts.log_file[0] != '\0') {
    log(UCS_LOG_LEVEL_ERROR, lines, where);
  }
  std::string message;
  for (const std::string& line : lines) {
    message += line + '\n';
  }
  abi::ucs_fatal_error_message(where.file_name(), where.line(), "belfry", message.data());
}

}  // namespace belfry::ucx
