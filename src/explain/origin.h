// Which process printed a line, from the prefix that its library, launcher or log collector gave it.
#pragma once

#include <string_view>

#include "explain/record.h"

namespace belfry::explain {

struct Origin {
  std::string_view host{};
  Number pid{};
  Number thread{};
  Number rank{};
  std::string_view collector{};  // the host as syslog or pdsh names it, which a container may not
};

// `prefix` is the text before the message, and is followed by more of the NUL-terminated log.
Origin find_origin(std::string_view prefix);

}  // namespace belfry::explain
