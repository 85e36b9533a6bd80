#include "transport/report/append.h"

#include <fcntl.h>

#include <atomic>

#include "diag/text.h"
#include "ucx/boundary.h"
#include "verbs/descriptor.h"

namespace belfry::transport {

void append_line(const char* setting, const std::string& path, std::string line) noexcept {
  static std::atomic<const char*> last_failed = nullptr;
  const auto append = [&] {
    const std::string action = "appending to " + diag::printable(path);
    const verbs::Descriptor file(path == "stderr"
                                     ? fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)
                                     : open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600),
                                 action.c_str());
    line += '\n';
    verbs::check(write(file.get(), line.data(), line.size()) < 0 ? -1 : 0, action.c_str());
  };
  const bool is_news = last_failed != setting;
  last_failed = ucx::guarded(setting, append, is_news ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DEBUG) == UCS_OK
                    ? nullptr
                    : setting;
}

}  // namespace belfry::transport
