// Fills the operation table of an RC or DC interface.
#pragma once

#include "transport/reliable/remote_memory.h"

namespace belfry::transport::reliable {

template <size_t kVectorSize>
void install_posts(const Interface& interface, uct_iface_ops_t& ops) {
  install_messages<kVectorSize, AmInline, AmBcopy, AmZcopy>(interface, ops);
  install<kVectorSize, PutShort>(interface, ops.ep_put_short);
  install<kVectorSize, PutBcopy>(interface, ops.ep_put_bcopy);
  install<kVectorSize, Zcopy<mlx5::Opcode::kWrite>>(interface, ops.ep_put_zcopy);
  install<kVectorSize, GetBcopy>(interface, ops.ep_get_bcopy);
  install<kVectorSize, Zcopy<mlx5::Opcode::kRead>>(interface, ops.ep_get_zcopy);
  install<kVectorSize, AtomicPost<uint32_t>>(interface, ops.ep_atomic32_post);
  install<kVectorSize, AtomicPost<uint64_t>>(interface, ops.ep_atomic64_post);
  install<kVectorSize, AtomicFetch<uint32_t>>(interface, ops.ep_atomic32_fetch);
  install<kVectorSize, AtomicFetch<uint64_t>>(interface, ops.ep_atomic64_fetch);
  install<kVectorSize, CompareSwap<uint32_t>>(interface, ops.ep_atomic_cswap32);
  install<kVectorSize, CompareSwap<uint64_t>>(interface, ops.ep_atomic_cswap64);
}

}  // namespace belfry::transport::reliable
