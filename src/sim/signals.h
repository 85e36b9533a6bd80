#pragma once

#include <csignal>

namespace belfry::sim {

// A signal handler in front of whichever one the program has.
class ChainedHandler {
 public:
  using Function = void (*)(int, siginfo_t*, void*);

  constexpr ChainedHandler(int signal, Function function) : signal_(signal), function_(function) {}

  // Does nothing while it is in front.
  void install();

  // For a signal that is not ours.
  void pass_on(siginfo_t* info, void* context) const;

 private:
  int signal_;
  Function function_;
  struct sigaction previous_{};
};

}  // namespace belfry::sim
