// Where Belfry's own files are, and how to become another program.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace belfry::tool {

// As env(1) has them, apart from the statuses that programs commonly use.
inline constexpr int kCannotPrepare = 125;
inline constexpr int kCannotExecute = 126;
inline constexpr int kNotFound = 127;

// The path of a file in lib/belfry beside this command's bin. Throws if it is not there.
std::string installed_file(std::string_view name);

// Replaces this process, so signals and the exit status need no passing on. Throws if it cannot.
[[noreturn]] void become(std::vector<std::string> command);

struct Outcome {
  int status = 0;  // when it exited
  int signal = 0;  // when it was killed; SIGALRM when its time ran out
  std::string output;
  std::string errors;

  bool succeeded() const { return status == 0 && signal == 0; }
};

// Runs a command to its end, with no input.
Outcome capture(const std::vector<std::string>& command, unsigned seconds);

// Starts this command again with the same arguments, for a change of LD_PRELOAD to take effect.
[[noreturn]] void restart();

}  // namespace belfry::tool
