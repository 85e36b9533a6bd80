// The command's end of `belfry ps`, `log` and `stat`. It reaches the user's own processes in its network
// namespace. Failures are thrown as std::runtime_error, with a message for the user.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>
#include <vector>

#include "transport/control/status.h"

namespace belfry::control {

// How long a process has to answer. It is asked on a thread of its own, so only a stopped one takes long.
using Patience = std::chrono::milliseconds;
inline constexpr Patience kDefaultPatience = std::chrono::seconds(5);

struct ListedProcess {
  int pid;
  std::optional<ProcessStatus> summary;  // without peers; nothing if it did not answer
};

// In the order of their pids.
std::vector<ListedProcess> list_processes(Patience patience = kDefaultPatience);

ProcessStatus query_status(int pid, Patience patience = kDefaultPatience);

void set_log_level(int pid, std::string_view level, Patience patience = kDefaultPatience);

}  // namespace belfry::control
