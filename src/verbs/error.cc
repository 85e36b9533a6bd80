#include "verbs/error.h"

#include <sys/resource.h>

namespace belfry::verbs {

void throw_error(int code, const std::string& what) {
  // Queues and registered memory are pinned, and the kernel says only ENOMEM (EPERM for a limit of 0).
  rlimit limit{};
  const bool may_be_limit = code == ENOMEM || code == EPERM;
  if (may_be_limit && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    throw std::system_error(code, std::generic_category(),
                            what + " failed, and the locked-memory limit (ulimit -l) is " +
                                std::to_string(limit.rlim_cur / 1024) +
                                " KiB; raise it with 'ulimit -l unlimited', or set memlock in "
                                "/etc/security/limits.conf");
  }
  throw std::system_error(code != 0 ? code : EIO, std::generic_category(), what + " failed");
}

}  // namespace belfry::verbs
