#include "verbs/queues.h"

#include <infiniband/mlx5dv.h>

namespace belfry::verbs {

PrivateDoorbell::PrivateDoorbell(const Device& device) : pd_(device.pd()) {
  ibv_td_init_attr thread{};
  ibv_td* const domain = ibv_alloc_td(device.context(), &thread);
  // A host without write combining has no BlueFlame. All QPs then ring one uncached register, safely.
  if (domain == nullptr && errno == EOPNOTSUPP) {
    return;
  }
  thread_.reset(created(domain, "ibv_alloc_td"));
  ibv_parent_domain_init_attr parent{};
  parent.pd = device.pd();
  parent.td = thread_.get();
  parent_.reset(created(ibv_alloc_parent_domain(device.context(), &parent), "ibv_alloc_parent_domain"));
  pd_ = parent_.get();
}

CompletionQueue::CompletionQueue(const Device& device, unsigned entries, unsigned entry_size, void* owner)
    : channel_(created(ibv_create_comp_channel(device.context()), "ibv_create_comp_channel")) {
  make_nonblocking(channel_->fd);
  ibv_cq_init_attr_ex attributes{};
  attributes.cqe = entries - 1;  // libmlx5 adds one, then rounds up to a power of two
  attributes.cq_context = owner;
  attributes.channel = channel_.get();
  mlx5dv_cq_init_attr format{};
  format.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
  format.cqe_size = entry_size;
  cq_.reset(
      ibv_cq_ex_to_cq(created(mlx5dv_create_cq(device.context(), &attributes, &format), "mlx5dv_create_cq")));

  mlx5dv_cq raw{};
  mlx5dv_obj object{};
  object.cq = {get(), &raw};
  check(mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ), "mlx5dv_init_obj");
  ring = mlx5::CompletionRing({.memory = raw.buf,
                               .entries = raw.cqe_cnt,
                               .entry_size = raw.cqe_size,
                               .records = reinterpret_cast<mlx5::Be32*>(raw.dbrec),
                               .uar = raw.cq_uar,
                               .cqn = raw.cqn});
}

void CompletionQueue::arm() {
  ibv_cq* cq = nullptr;
  void* owner = nullptr;
  while (ibv_get_cq_event(channel_.get(), &cq, &owner) == 0) {
    ibv_ack_cq_events(cq, 1);
    ++events_seen_;
  }
  ring.arm(events_seen_);
}

SharedReceiveQueue::SharedReceiveQueue(const Device& device, unsigned capacity, void* owner) {
  ibv_srq_init_attr attributes{};
  attributes.srq_context = owner;
  attributes.attr.max_wr = capacity;
  attributes.attr.max_sge = 1;
  srq_.reset(created(ibv_create_srq(device.pd(), &attributes), "ibv_create_srq"));

  mlx5dv_srq raw{};
  mlx5dv_obj object{};
  object.srq = {get(), &raw};
  check(mlx5dv_init_obj(&object, MLX5DV_OBJ_SRQ), "mlx5dv_init_obj");
  if (raw.stride != sizeof(mlx5::ReceiveWqe) || raw.head != 0 || raw.tail < capacity) {
    throw_error(EPROTO, "understanding libmlx5's shared receive queue");
  }
  ring = mlx5::ReceiveRing(raw.buf, reinterpret_cast<mlx5::Be32*>(raw.dbrec));
}

}  // namespace belfry::verbs
