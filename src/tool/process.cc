#include "tool/process.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "tool/failure.h"

namespace belfry::tool {
namespace {

std::filesystem::path own_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace

std::string installed_file(std::string_view name) {
  const std::string path = own_path().parent_path().parent_path() / "lib/belfry" / name;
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
