// Which RoCE v2 addresses a port has a way to. On a host with several ports, UCP pairs them up by this.
#pragma once

#include <mutex>
#include <vector>

#include "verbs/recent.h"

namespace belfry::verbs {

enum class Reach : uint8_t { kRouted, kSubnet, kAll };

class Routes {
 public:
  Routes(const GidEntry& source, Reach reach);

  // True also when the kernel does not tell. Any thread may ask.
  bool lead_to(const Gid& remote) const;

 private:
  Gid source_;
  Gid mask_{};
  Reach reach_;
  unsigned interface_ = 0;  // none if there is nothing to check
  std::vector<Gid> own_addresses_;
  mutable std::mutex mutex_;
  mutable RecentAnswers<bool> answers_;
};

}  // namespace belfry::verbs
