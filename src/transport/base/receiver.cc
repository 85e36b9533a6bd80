#include "transport/base/receiver.h"

#include <algorithm>

#include "transport/domain.h"

namespace belfry::transport {
namespace {

constexpr unsigned kLargestBatch = 16;

// Before the payload come the user's headroom and UCT's release pointer, or what the adapter writes there.
size_t payload_offset(const Receiver::Options& options) {
  const size_t least =
      sizeof(ReceiveBuffer) + std::max(options.prefix_size, options.headroom + sizeof(uct_recv_desc_t*));
  return least +
         (options.alignment - (least + options.alignment_offset) % options.alignment) % options.alignment;
}

}  // namespace

Receiver::Receiver(const Domain& domain, std::vector<uct_alloc_method_t> methods, const Options& options,
                   void* owner, uct_recv_desc_t& release)
    : options_(options),
      payload_offset_(payload_offset(options)),
      pool_(domain, std::move(methods),
            {.name = "belfry receive buffers",
             .data_offset = payload_offset_ - options.prefix_size,
             .data_size = options.prefix_size + options.payload_size,
             .alignment = std::max<size_t>(options.alignment, 64),
             .first_count = options.first_count + 1,
             .max_count = options.max_buffers}),
      queue_(domain.device(), options.max_count, owner),
      release_(release) {
  attach(mlx5::Be16(0), pool_.take<ReceiveBuffer>());
  post_new(options.first_count);
  publish();
}

void Receiver::attach(mlx5::Be16 index, ReceiveBuffer& buffer) const { wqe(index).data = buffer.segment; }

void Receiver::post_new(unsigned count) {
  for (; count > 0 && pool_.reserve(1); --count) {
    const mlx5::Be16 index(++posted_);
    attach(index, pool_.take<ReceiveBuffer>());
    repost(wqe(index), index);
  }
  batch_ = bare_count_ != 0 ? 1 : std::clamp(posted_ / 32, 1U, kLargestBatch);
}

void Receiver::grow() noexcept { post_new(std::min(posted_, options_.max_count - posted_)); }

ReceiveBuffer& Receiver::detach(mlx5::Be16 index) {
  mlx5::ReceiveWqe& entry = wqe(index);
  auto& buffer = *reinterpret_cast<ReceiveBuffer*>(entry.buffer() + options_.prefix_size - payload_offset_);
  if (pool_.reserve(1)) {
    attach(index, pool_.take<ReceiveBuffer>());
    repost(entry, index);
  } else {
    entry.link.next = std::exchange(first_bare_, index);
    ++bare_count_;
    batch_ = 1;  // every buffer counts now
    batch_end_ = 0;
  }
  return buffer;
}

[[gnu::noinline]] void Receiver::lend_from(mlx5::Be16 index) noexcept { lend(detach(index)); }

bool Receiver::release(ReceiveBuffer& buffer) {
  if (bare_count_ == 0) {
    pool_.put(buffer);
    return false;
  }
  --bare_count_;
  const mlx5::Be16 index = std::exchange(first_bare_, wqe(first_bare_).link.next);
  attach(index, buffer);
  repost(wqe(index), index);
  return true;
}

}  // namespace belfry::transport
