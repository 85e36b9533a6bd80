// What a process has once, however many interfaces it opens: the control socket, the limit on reports, and
// the things to do before it ends.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "diag/limiter.h"
#include "transport/control/server.h"
#include "ucx/async.h"
#include "ucx/log.h"

namespace belfry::transport {

class Interface;

class Process {
 public:
  // A forked child starts with a fresh one.
  static Process& instance();

  void add(Interface& interface);
  void remove(Interface& interface) noexcept;

  // Whether to print this report in full. Otherwise it is counted, and the count is printed at `level`.
  bool admit_report(const diag::Cause& cause, const diag::Process& peer, ucs_log_level_t level);

  // Prints what is still owed: the counts of reports, and the interfaces' counters.
  void sign_off() noexcept;

 private:
  // Run by the async thread while any interface is open.
  struct Services {
    std::unique_ptr<control::Server> server;
    std::unique_ptr<ucx::AsyncHandler> requests;
    std::unique_ptr<ucx::AsyncHandler> summaries;
  };

  void start_server();
  control::ProcessStatus status(bool with_peers);
  std::optional<std::string> set_log_level(std::string_view name);
  void print_summaries(diag::Limiter::Time now);
  void at_exit() noexcept;

  std::recursive_mutex mutex_;  // a fatal report or an exit may come from within any call
  std::vector<Interface*> interfaces_;
  diag::Limiter limiter_;
  ucs_log_level_t failure_level_ = UCS_LOG_LEVEL_DIAG;
  Services services_;
};

}  // namespace belfry::transport
