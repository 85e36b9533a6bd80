// Every UCT operation behind one signature.
#pragma once

#include <uct/api/uct.h>

#include <string>

namespace belfry::bench {

struct Operands {
  uct_iov_t local;
  uint64_t remote;
  uct_rkey_t key;
  uct_completion_t* completion;  // or null
};

struct Operation {
  enum class Kind { kMessage, kPut, kGet, kOther };

  // Throws std::invalid_argument for an unknown name.
  static Operation named(const std::string& name);

  Kind kind;
  ucs_status_t (*post)(uct_ep_h, const Operands&);
  // The largest size that an interface takes, which is 0 if it lacks the operation.
  size_t (*limit)(const uct_iface_attr_t&);
  bool needs_completion = false;
};

}  // namespace belfry::bench
