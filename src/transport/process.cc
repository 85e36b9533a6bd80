#include "transport/process.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "transport/base/interface.h"
#include "transport/report/append.h"
#include "transport/report/verdict.h"
#include "ucx/boundary.h"

namespace belfry::transport {
namespace {

// Never destroyed: interfaces may be closed by exit handlers that run after ours.
Process* current = nullptr;

diag::Limiter::Time now() { return std::chrono::steady_clock::now().time_since_epoch(); }

void print_counters(Interface& interface) noexcept {
  const std::string& file = interface.domain.counters_file();
  if (!file.empty() && !std::exchange(interface.counters_are_printed, true)) {
    ucx::guarded("UCX_BELFRY_COUNTERS", [&] {
      append_line(
          "UCX_BELFRY_COUNTERS", file,
          control::counters_json(getpid(), interface.identity.process().host, interface.status(false)));
    });
  }
}

}  // namespace

Process& Process::instance() {
  [[maybe_unused]] static const bool is_set_up = [] {
    current = new Process;
    pthread_atfork(nullptr, nullptr, [] { new (current) Process; });
    return std::atexit([] { current->at_exit(); }) == 0;
  }();
  return *current;
}

void Process::add(Interface& interface) {
  const std::scoped_lock lock(mutex_);
  interfaces_.push_back(&interface);
  if (!services_.server) {
    ucx::guarded("no control socket for 'belfry stat'", [&] { start_server(); }, UCS_LOG_LEVEL_DIAG);
  }
}

void Process::start_server() {
  auto server = std::make_unique<control::Server>(
      control::Handlers{.status = [this](bool with_peers) { return status(with_peers); },
                        .set_log_level = [this](std::string_view name) { return set_log_level(name); }});
  services_.requests =
      std::make_unique<ucx::AsyncHandler>(server->fd(), [at = server.get()] { at->serve(); });
  services_.server = std::move(server);
}

void Process::remove(Interface& interface) noexcept {
  Services stopped;  // stopping them waits for the async thread, which may be waiting for the lock
  const std::scoped_lock lock(mutex_);
  if (std::erase(interfaces_, &interface) == 0) {
    return;
  }
  print_counters(interface);
  ucx::guarded("belfry", [&] { print_summaries(diag::Limiter::Time::max()); });
  if (interfaces_.empty()) {
    std::swap(stopped, services_);
    limiter_ = {};
  }
}

bool Process::admit_report(const diag::Cause& cause, const diag::Process& peer, ucs_log_level_t level) {
  const std::scoped_lock lock(mutex_);
  if (diag::classify(cause).level == diag::Level::kFailureSetting) {
    failure_level_ = level;
  }
  if (limiter_.admit(cause, peer, now())) {
    return true;
  }
  if (!services_.summaries) {
    services_.summaries = std::make_unique<ucx::AsyncHandler>(std::chrono::milliseconds(250), nullptr,
                                                              [this] { print_summaries(now()); });
  }
  return false;
}

void Process::print_summaries(diag::Limiter::Time now) {
  const std::scoped_lock lock(mutex_);
  for (const diag::Summary& summary : limiter_.take_summary(now)) {
    ucx::log(log_level_of(diag::classify(summary.cause).level, failure_level_), summary.line);
  }
}

void Process::sign_off() noexcept {
  const std::scoped_lock lock(mutex_);
  ucx::guarded("belfry", [&] { print_summaries(diag::Limiter::Time::max()); });
  for (Interface* interface : interfaces_) {
    print_counters(*interface);
  }
}

void Process::at_exit() noexcept {
  // Other threads may still run. Our lock keeps them from closing an interface, but one that holds the
  // worker's lock may want ours, or never let go.
  const auto deadline = now() + std::chrono::seconds(1);
  for (size_t next = 0;; sched_yield()) {
    const std::scoped_lock lock(mutex_);
    if (next >= interfaces_.size()) {
      break;
    }
    Interface& interface = *interfaces_[next];
    const std::unique_lock entered(interface.lock, std::try_to_lock);
    if (entered) {
      interface.take_leave();
    }
    next += entered || !interface.needs_lock || now() > deadline ? 1 : 0;
  }
  sign_off();
}

control::ProcessStatus Process::status(bool with_peers) {
  const std::optional<uint32_t> rank = Identity::of_this_process().process().rank;
  control::ProcessStatus status{.pid = getpid(),
                                .program = program_invocation_short_name,
                                .rank = rank ? std::optional<int>(*rank) : std::nullopt,
                                .log_level = ucx::level_name(ucx::log_level()),
                                .interfaces = {}};
  const std::scoped_lock lock(mutex_);
  for (const Interface* interface : interfaces_) {
    status.interfaces.push_back(ucx::peek([&] { return interface->status(with_peers); }));
  }
  return status;
}

std::optional<std::string> Process::set_log_level(std::string_view name) {
  const std::optional<ucs_log_level_t> level = ucx::parse_level(name);
  if (!level) {
    std::string problem = "no such log level; the levels are";
    for (int known = UCS_LOG_LEVEL_FATAL; known < UCS_LOG_LEVEL_LAST; ++known) {
      (problem += ' ') += ucx::level_name(static_cast<ucs_log_level_t>(known));
    }
    return problem;
  }
  ucx::set_log_level(*level);
  const std::scoped_lock lock(mutex_);
  for (Interface* interface : interfaces_) {
    interface->mailbox.wake();  // each switches its own data path, on its own thread
  }
  return std::nullopt;
}

}  // namespace belfry::transport
