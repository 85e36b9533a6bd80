// UCX's log, captured.
#pragma once

#include <ucs/debug/log_def.h>

#include <mutex>
#include <string>
#include <vector>

#include "transport/harness/support.h"

namespace belfry::test {

// While one lives, every message but a fatal one goes to it and not to the terminal.
class Log {
 public:
  Log();
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();

  // As UCX_LOG_LEVEL does. Tracing is chosen when an interface opens.
  static void set_level(ucs_log_level_t level);

  // The messages so far of `level` and the more severe ones.
  Text peek(ucs_log_level_t level = UCS_LOG_LEVEL_LAST) const;
  // All messages so far, which are then forgotten.
  Text take();

 private:
  struct Message {
    ucs_log_level_t level;
    std::string text;
  };

  static ucs_log_func_rc_t capture(const char* file, unsigned line, const char* function,
                                   ucs_log_level_t level, const ucs_log_component_config_t* component,
                                   const char* format, va_list arguments);

  mutable std::recursive_mutex mutex_;  // the async thread logs too
  std::vector<Message> messages_;
  Log* outer_;
  ucs_log_level_t previous_level_;
};

}  // namespace belfry::test
