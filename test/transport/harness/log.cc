#include "transport/harness/log.h"

#include <cstdio>

namespace belfry::test {
namespace {

Log* current = nullptr;  // UCX gives its handlers no argument

}  // namespace

Log::Log() : outer_(std::exchange(current, this)), previous_level_(ucs_global_opts.log_component.log_level) {
  ucs_log_push_handler(capture);
}

Log::~Log() {
  ucs_log_pop_handler();
  set_level(previous_level_);
  current = outer_;
}

void Log::set_level(ucs_log_level_t level) { ucs_global_opts.log_component.log_level = level; }

Text Log::peek(ucs_log_level_t level) const {
  const std::scoped_lock lock(mutex_);
  std::string text;
  for (const Message& message : messages_) {
    if (message.level <= level) {
      text += message.text + '\n';
    }
  }
  return Text(text);
}

Text Log::take() {
  const std::scoped_lock lock(mutex_);
  Text text = peek();
  messages_.clear();
  return text;
}

ucs_log_func_rc_t Log::capture(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                               ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                               const char* format, va_list arguments) {
  if (level == UCS_LOG_LEVEL_FATAL) {
    return UCS_LOG_FUNC_RC_CONTINUE;
  }
  // UCX cuts a message at this size, so what lies beyond it would never reach a user.
  std::vector<char> text(ucs_log_get_buffer_size());
  (void)std::vsnprintf(text.data(), text.size(), format, arguments);
  const std::scoped_lock lock(current->mutex_);
  current->messages_.push_back({level, text.data()});
  return UCS_LOG_FUNC_RC_STOP;
}

}  // namespace belfry::test
