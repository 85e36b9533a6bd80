// The shared receive queue and its buffers. A buffer stays with its WQE from one message to the next, unless
// somebody keeps it.
#pragma once

#include <uct/api/uct.h>

#include <cstring>
#include <utility>

#include "transport/memory/pool.h"
#include "verbs/queues.h"

namespace belfry::transport {

// The start of a receive buffer. UD fills it in while it holds a message back.
struct ReceiveBuffer : PoolItem {
  uint32_t header;
  uint32_t length;
};

class Receiver {
 public:
  struct Options {
    size_t payload_size;
    size_t prefix_size;  // what the adapter writes before the payload
    size_t headroom;
    size_t alignment;
    size_t alignment_offset;
    unsigned first_count;
    unsigned max_count;
    size_t max_buffers;  // posted or kept
  };

  // Users give descriptors back through `release`.
  Receiver(const Domain& domain, std::vector<uct_alloc_method_t> methods, const Options& options, void* owner,
           uct_recv_desc_t& release);

  ibv_srq* srq() const { return queue_.get(); }
  unsigned posted() const { return posted_; }
  unsigned max_posted() const { return options_.max_count; }
  uint64_t received() const { return queue_.ring.appended() + bare_count_ - posted_; }

  [[gnu::always_inline]] mlx5::ReceiveWqe& wqe(mlx5::Be16 index) const { return queue_.ring.at(index); }
  [[gnu::always_inline]] void repost(mlx5::ReceiveWqe& wqe, mlx5::Be16 index) {
    queue_.ring.append(wqe, index);
  }
  // The adapter hears of reposted buffers a few at a time.
  [[gnu::always_inline]] bool has_batch_to_publish() const { return queue_.ring.appended() >= batch_end_; }
  [[gnu::always_inline]] void publish() {
    queue_.ring.publish();
    batch_end_ = queue_.ring.appended() + batch_;
  }

  // Where a message is: in its buffer, or scattered into or before its CQE.
  [[gnu::always_inline]] static bool is_scattered(const mlx5::Cqe& cqe) {
    return (cqe.opcode_owner & (mlx5::kScatter32 | mlx5::kScatter64)) != 0;
  }
  [[gnu::always_inline]] static void copy_scattered(const mlx5::Cqe& cqe, std::byte* to) {
    if ((cqe.opcode_owner & mlx5::kScatter32) != 0) {
      std::memcpy(to, &cqe, sizeof(cqe) / 2);
    } else {
      std::memcpy(to, &cqe - 1, sizeof(cqe));
    }
  }
  const std::byte* data_of(const mlx5::Cqe& cqe) const {
    const mlx5::Cqe* start = (cqe.opcode_owner & mlx5::kScatter32) != 0 ? &cqe : &cqe - 1;
    return is_scattered(cqe) ? reinterpret_cast<const std::byte*>(start) : wqe(cqe.wqe_counter).buffer();
  }

  // Whether a buffer can be kept without leaving the adapter short of them.
  bool can_spare() { return pool_.reserve(1) || bare_count_ < posted_ / 2; }
  // Takes the buffer away from its WQE, and reposts that with another.
  ReceiveBuffer& detach(mlx5::Be16 index);
  std::byte* payload(ReceiveBuffer& buffer) const {
    return reinterpret_cast<std::byte*>(&buffer) + payload_offset_;
  }
  // Makes it a descriptor, which the user holds from now on.
  void lend(ReceiveBuffer& buffer) const {
    const void* const release = &release_;  // goes before the headroom, which may have any length
    std::memcpy(payload(buffer) - options_.headroom - sizeof(release), &release, sizeof(release));
  }
  void lend_from(mlx5::Be16 index) noexcept;
  ReceiveBuffer& lent(void* descriptor) const {
    return *reinterpret_cast<ReceiveBuffer*>(static_cast<std::byte*>(descriptor) + options_.headroom -
                                             payload_offset_);
  }
  // True if that let a WQE be reposted.
  bool release(ReceiveBuffer& buffer);

  // Doubles the number of posted buffers, up to the limit.
  void grow() noexcept;

 private:
  void attach(mlx5::Be16 index, ReceiveBuffer& buffer) const;
  void post_new(unsigned count);

  Options options_;
  size_t payload_offset_;
  Pool pool_;
  verbs::SharedReceiveQueue queue_;
  uct_recv_desc_t& release_;
  unsigned posted_ = 0;
  uint64_t batch_ = 1;
  uint64_t batch_end_ = 0;
  // WQEs for which there was no memory, linked through their own link fields.
  unsigned bare_count_ = 0;
  mlx5::Be16 first_bare_{0};
};

}  // namespace belfry::transport
