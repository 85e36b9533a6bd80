#include "transport/base/operation.h"

namespace belfry::transport {

[[gnu::noinline]] void Operation::finish_otherwise(ucs_status_t status) {
  if (kind == Kind::kBuffers) {
    home->put_chain(*static_cast<PoolItem*>(target), *chain_end);
  } else if (kind == Kind::kCancelled) {
    status = UCS_ERR_CANCELED;
  } else if (status == UCS_OK && kind > Kind::kCancelled) {
    if (kind == Kind::kUnpack) {
      unpack(target, payload(), length);
    } else if (kind == Kind::kFetch32) {
      // The adapter turns only 64-bit replies to host order.
      *static_cast<uint32_t*>(target) = mlx5::load<mlx5::Be32>(payload()).get();
    } else {
      *static_cast<uint64_t*>(target) = mlx5::load<uint64_t>(payload());
    }
  }
  uct_completion_t* const user = waiter();
  home->put(*this);
  if (user != nullptr) {
    ucx::complete(user, status);
  }
}

}  // namespace belfry::transport
