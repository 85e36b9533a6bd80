#pragma once

#include <chrono>
#include <map>

#include "verbs/gid.h"

namespace belfry::verbs {

// The kernel's answers about remote addresses. A host's many processes share one, so it is asked for again
// and again; but routes and neighbours change, so an answer is not kept for long.
template <typename Answer>
class RecentAnswers {
 public:
  Answer get(const Gid& remote, auto ask) {
    if (const auto now = std::chrono::steady_clock::now(); now > expiry_) {
      answers_.clear();
      expiry_ = now + kLife;
    }
    const auto known = answers_.find(remote);
    return known != answers_.end() ? known->second : answers_.emplace(remote, ask()).first->second;
  }

 private:
  static constexpr std::chrono::seconds kLife{2};

  std::chrono::steady_clock::time_point expiry_;
  std::map<Gid, Answer> answers_;
};

}  // namespace belfry::verbs
