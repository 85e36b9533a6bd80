#include "sim/signals.h"

#include <pthread.h>
#include <ucontext.h>

// UCX exports a sigaction() that refuses to replace its own handlers.
extern "C" int __sigaction(int signal, const struct sigaction* action, struct sigaction* previous);

namespace belfry::sim {

void ChainedHandler::install() {
  struct sigaction action{};
  __sigaction(signal_, nullptr, &action);
  if (action.sa_sigaction != function_) {
    action.sa_sigaction = function_;
    action.sa_flags = SA_SIGINFO | SA_RESTART | (action.sa_flags & SA_ONSTACK);
    sigfillset(&action.sa_mask);
    __sigaction(signal_, &action, &previous_);
  }
}

void ChainedHandler::pass_on(siginfo_t* info, void* context) const {
  if (previous_.sa_handler == SIG_DFL || previous_.sa_handler == SIG_IGN) {
    __sigaction(signal_, &previous_, nullptr);
    raise(signal_);
    return;
  }
  sigset_t mask;
  sigorset(&mask, &static_cast<ucontext_t*>(context)->uc_sigmask, &previous_.sa_mask);
  sigaddset(&mask, signal_);
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  if ((previous_.sa_flags & SA_RESETHAND) != 0) {
    const struct sigaction standard{};
    __sigaction(signal_, &standard, nullptr);
  }
  if ((previous_.sa_flags & SA_SIGINFO) != 0) {
    previous_.sa_sigaction(signal_, info, context);
  } else {
    previous_.sa_handler(signal_);
  }
}

}  // namespace belfry::sim
