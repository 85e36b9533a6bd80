#include "bench/uct_operations.h"

#include <map>
#include <stdexcept>

#include "bench/uct_node.h"

namespace belfry::bench {
namespace {

using Kind = Operation::Kind;
using Attributes = const uct_iface_attr_t&;

constexpr size_t kShortHeader = sizeof(uint64_t);

// Copying the payload is the caller's work, so these callbacks leave it out.
size_t pack(void* /*destination*/, void* operands) { return static_cast<Operands*>(operands)->local.length; }
void unpack(void* /*argument*/, const void* /*data*/, size_t /*length*/) {}

void* argument(const Operands& operands) { return const_cast<Operands*>(&operands); }
ucs_status_t status_of(ssize_t packed) { return packed < 0 ? static_cast<ucs_status_t>(packed) : UCS_OK; }
size_t limit_if(Attributes iface, uint64_t flag, size_t limit) {
  return (iface.cap.flags & flag) != 0 ? limit : 0;
}

// The size of a short message includes its header, as in ucx_perftest.
ucs_status_t am_short(uct_ep_h ep, const Operands& on) {
  const size_t payload = on.local.length > kShortHeader ? on.local.length - kShortHeader : 0;
  return uct_ep_am_short(ep, kAmId, 0, on.local.buffer, payload);
}
ucs_status_t am_short_iov(uct_ep_h ep, const Operands& on) {
  return uct_ep_am_short_iov(ep, kAmId, &on.local, 1);
}
ucs_status_t am_bcopy(uct_ep_h ep, const Operands& on) {
  return status_of(uct_ep_am_bcopy(ep, kAmId, pack, argument(on), 0));
}
ucs_status_t am_zcopy(uct_ep_h ep, const Operands& on) {
  return uct_ep_am_zcopy(ep, kAmId, on.local.buffer, kShortHeader, &on.local, 1, 0, on.completion);
}
ucs_status_t put_short(uct_ep_h ep, const Operands& on) {
  return uct_ep_put_short(ep, on.local.buffer, on.local.length, on.remote, on.key);
}
ucs_status_t put_bcopy(uct_ep_h ep, const Operands& on) {
  return status_of(uct_ep_put_bcopy(ep, pack, argument(on), on.remote, on.key));
}
ucs_status_t put_zcopy(uct_ep_h ep, const Operands& on) {
  return uct_ep_put_zcopy(ep, &on.local, 1, on.remote, on.key, on.completion);
}
ucs_status_t get_bcopy(uct_ep_h ep, const Operands& on) {
  return uct_ep_get_bcopy(ep, unpack, nullptr, on.local.length, on.remote, on.key, on.completion);
}
ucs_status_t get_zcopy(uct_ep_h ep, const Operands& on) {
  return uct_ep_get_zcopy(ep, &on.local, 1, on.remote, on.key, on.completion);
}
ucs_status_t put_fence(uct_ep_h ep, const Operands& on) {
  const ucs_status_t status = put_short(ep, on);
  return status == UCS_OK ? uct_ep_fence(ep, 0) : status;
}
ucs_status_t put_flush(uct_ep_h ep, const Operands& on) {
  const ucs_status_t status = put_short(ep, on);
  return status == UCS_OK ? uct_ep_flush(ep, 0, on.completion) : status;
}
ucs_status_t ep_check(uct_ep_h ep, const Operands& /*on*/) { return uct_ep_check(ep, 0, nullptr); }

size_t am_short_limit(Attributes iface) { return iface.cap.am.max_short; }
size_t am_bcopy_limit(Attributes iface) { return iface.cap.am.max_bcopy; }
size_t am_zcopy_limit(Attributes iface) {
  return limit_if(iface, UCT_IFACE_FLAG_AM_ZCOPY, iface.cap.am.max_zcopy - kShortHeader);
}
// Stock UD has a put_short, but not one that writes by itself.
size_t put_short_limit(Attributes iface) {
  return limit_if(iface, UCT_IFACE_FLAG_PUT_ZCOPY, iface.cap.put.max_short);
}
size_t put_bcopy_limit(Attributes iface) {
  return limit_if(iface, UCT_IFACE_FLAG_PUT_BCOPY, iface.cap.put.max_bcopy);
}
size_t put_zcopy_limit(Attributes iface) {
  return limit_if(iface, UCT_IFACE_FLAG_PUT_ZCOPY, iface.cap.put.max_zcopy);
}
size_t get_bcopy_limit(Attributes iface) {
  return limit_if(iface, UCT_IFACE_FLAG_GET_BCOPY, iface.cap.get.max_bcopy);
}
size_t get_zcopy_limit(Attributes iface) {
  return limit_if(iface, UCT_IFACE_FLAG_GET_ZCOPY, iface.cap.get.max_zcopy);
}
size_t ep_check_limit(Attributes iface) { return limit_if(iface, UCT_IFACE_FLAG_EP_CHECK, SIZE_MAX); }

template <typename Word, uct_atomic_op_t kOp, bool kFetch>
ucs_status_t post_atomic(uct_ep_h ep, const Operands& on) {
  auto* result = static_cast<Word*>(on.local.buffer);
  if constexpr (sizeof(Word) == sizeof(uint64_t)) {
    return kOp == UCT_ATOMIC_OP_CSWAP
               ? uct_ep_atomic_cswap64(ep, 0, 1, on.remote, on.key, result, on.completion)
           : kFetch ? uct_ep_atomic64_fetch(ep, kOp, 1, result, on.remote, on.key, on.completion)
                    : uct_ep_atomic64_post(ep, kOp, 1, on.remote, on.key);
  } else {
    return kOp == UCT_ATOMIC_OP_CSWAP
               ? uct_ep_atomic_cswap32(ep, 0, 1, on.remote, on.key, result, on.completion)
           : kFetch ? uct_ep_atomic32_fetch(ep, kOp, 1, result, on.remote, on.key, on.completion)
                    : uct_ep_atomic32_post(ep, kOp, 1, on.remote, on.key);
  }
}

template <typename Word, uct_atomic_op_t kOp, bool kFetch>
Operation atomic() {
  const auto limit = [](Attributes iface) -> size_t {
    const auto& offered = sizeof(Word) == sizeof(uint64_t) ? iface.cap.atomic64 : iface.cap.atomic32;
    return ((kFetch ? offered.fop_flags : offered.op_flags) & UCS_BIT(kOp)) != 0 ? SIZE_MAX : 0;
  };
  return {Kind::kOther, post_atomic<Word, kOp, kFetch>, limit, kFetch};
}

template <typename Word>
void add_atomics(std::map<std::string, Operation>& operations) {
  const std::string bits = std::to_string(8 * sizeof(Word));
  operations.insert({{"add" + bits, atomic<Word, UCT_ATOMIC_OP_ADD, false>()},
                     {"and" + bits, atomic<Word, UCT_ATOMIC_OP_AND, false>()},
                     {"or" + bits, atomic<Word, UCT_ATOMIC_OP_OR, false>()},
                     {"xor" + bits, atomic<Word, UCT_ATOMIC_OP_XOR, false>()},
                     {"fadd" + bits, atomic<Word, UCT_ATOMIC_OP_ADD, true>()},
                     {"fand" + bits, atomic<Word, UCT_ATOMIC_OP_AND, true>()},
                     {"for" + bits, atomic<Word, UCT_ATOMIC_OP_OR, true>()},
                     {"fxor" + bits, atomic<Word, UCT_ATOMIC_OP_XOR, true>()},
                     {"swap" + bits, atomic<Word, UCT_ATOMIC_OP_SWAP, true>()},
                     {"cswap" + bits, atomic<Word, UCT_ATOMIC_OP_CSWAP, true>()}});
}

}  // namespace

Operation Operation::named(const std::string& name) {
  std::map<std::string, Operation> operations = {
      {"am_short", {Kind::kMessage, am_short, am_short_limit}},
      {"am_short_iov", {Kind::kMessage, am_short_iov, am_short_limit}},
      {"am_bcopy", {Kind::kMessage, am_bcopy, am_bcopy_limit}},
      {"am_zcopy", {Kind::kMessage, am_zcopy, am_zcopy_limit}},
      {"put_short", {Kind::kPut, put_short, put_short_limit}},
      {"put_bcopy", {Kind::kOther, put_bcopy, put_bcopy_limit}},
      {"put_zcopy", {Kind::kPut, put_zcopy, put_zcopy_limit}},
      {"get_bcopy", {Kind::kOther, get_bcopy, get_bcopy_limit, true}},
      {"get_zcopy", {Kind::kGet, get_zcopy, get_zcopy_limit}},
      {"put_fence", {Kind::kPut, put_fence, put_short_limit}},
      {"put_flush", {Kind::kPut, put_flush, put_short_limit, true}},
      {"ep_check", {Kind::kOther, ep_check, ep_check_limit}},
  };
  add_atomics<uint32_t>(operations);
  add_atomics<uint64_t>(operations);
  if (!operations.contains(name)) {
    throw std::invalid_argument("no such operation");
  }
  return operations.at(name);
}

}  // namespace belfry::bench
