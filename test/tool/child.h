// A forked process that a test controls.
#pragma once

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <functional>
#include <stdexcept>

#include "transport/control/server.h"

namespace belfry::test {

class Child {
 public:
  using Ready = std::function<void()>;

  // Returns when the body has called `ready`, or has ended. What the body returns is the exit status.
  explicit Child(const std::function<int(const Ready& ready)>& body) {
    std::array<int, 2> ends{};
    pid_ = pipe(ends.data()) == 0 ? fork() : -1;
    if (pid_ < 0) {
      throw std::runtime_error("cannot start a child");
    }
    const control::Descriptor reader(ends[0]);
    if (pid_ == 0) {
      _exit(body([&] {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(ends[1]);
      }));
    }
    close(ends[1]);
    pollfd closed{reader.get(), POLLIN, 0};
    poll(&closed, 1, -1);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  int pid() const { return pid_; }

  // The exit status, or -1 after a signal.
  int wait() {
    int status = 0;
    waitpid(pid_, &status, 0);
    running_ = false;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  void stop() const {
    ::kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }

  void kill() {
    if (running_) {
      ::kill(pid_, SIGKILL);
      wait();
    }
  }

 private:
  int pid_ = 0;
  bool running_ = true;
};

// What UCX's async thread does in a real process.
[[noreturn]] inline int serve_forever(control::Server& server) {
  for (pollfd readable{server.fd(), POLLIN, 0};; server.serve()) {
    poll(&readable, 1, -1);
  }
}

// A child that serves this status under its own pid, and takes every log level but "loud".
inline Child serving_child(control::ProcessStatus status, const std::function<void()>& prepare = [] {}) {
  return Child([&](const Child::Ready& ready) {
    prepare();
    status.pid = getpid();
    const auto set_level = [&](std::string_view level) -> std::optional<std::string> {
      if (level == "loud") {
        return "'loud' is no log level";
      }
      status.log_level = level;
      return std::nullopt;
    };
    const auto describe = [&](bool with_peers) {
      control::ProcessStatus described = status;
      for (control::InterfaceStatus& interface : described.interfaces) {
        interface.peers.resize(with_peers ? interface.peers.size() : 0);
      }
      return described;
    };
    control::Server server({describe, set_level});
    ready();
    return serve_forever(server);
  });
}

}  // namespace belfry::test
