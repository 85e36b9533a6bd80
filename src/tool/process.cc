#include "tool/process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "tool/failure.h"
#include "transport/control/channel.h"

namespace belfry::tool {
namespace {

std::filesystem::path own_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace

std::string installed_file(std::string_view name) {
  std::string path = own_path().parent_path().parent_path() / "lib/belfry" / name;
  if (access(path.c_str(), R_OK) != 0) {
    throw Failure("the installation is incomplete: " + path + ": " + std::strerror(errno), kCannotPrepare);
  }
  return path;
}

void become(std::vector<std::string> command) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) {
    arguments[i] = command[i].data();
  }
  execvp(arguments[0], arguments.data());
  const int error = errno;
  throw Failure("cannot run '" + command[0] + "': " + std::strerror(error),
                error == ENOENT ? kNotFound : kCannotExecute);
}

Outcome capture(const std::vector<std::string>& command, unsigned seconds) {
  const control::Descriptor output(memfd_create("output", MFD_CLOEXEC));
  const control::Descriptor errors(memfd_create("errors", MFD_CLOEXEC));
  std::signal(SIGCHLD, SIG_DFL);  // inherited as ignored, it would lose the status
  const pid_t child = output && errors ? fork() : -1;
  if (child == 0) {
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output.get(), STDOUT_FILENO);
    dup2(errors.get(), STDERR_FILENO);
    alarm(seconds);
    try {
      become(command);
    } catch (const Failure& failure) {
      std::fputs(failure.what(), stderr);
      _exit(failure.status());
    }
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) {
    throw Failure("cannot start '" + command.front() + "': " + std::strerror(errno));
  }
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
          .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
          .output = control::content_of(output),
          .errors = control::content_of(errors)};
}

void restart() {
  std::vector<std::string> command;
  std::ifstream arguments("/proc/self/cmdline");
  for (std::string argument; std::getline(arguments, argument, '\0');) {
    command.push_back(argument);
  }
  command.at(0) = own_path();
  become(command);
}

}  // namespace belfry::tool
