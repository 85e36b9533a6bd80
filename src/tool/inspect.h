// belfry ps, stat and log: looking into the user's running processes.
#pragma once

#include <string>

namespace belfry::tool {

struct PsOptions {
  bool json = false;
};

struct StatOptions {
  int pid = 0;
  bool json = false;
  bool all = false;
};

struct LogOptions {
  int pid = 0;
  std::string level;
};

int list_processes(const PsOptions& options);
int show_status(const StatOptions& options);
int change_log_level(const LogOptions& options);

}  // namespace belfry::tool
