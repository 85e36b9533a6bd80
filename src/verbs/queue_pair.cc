#include "verbs/queue_pair.h"

#include <fmt/core.h>
#include <infiniband/mlx5dv.h>

#include <array>

namespace belfry::verbs {
namespace {

// libmlx5 sizes a ring as requests times the size of the largest. This much inline data, with its own
// overhead for each kind of QP, makes a request four blocks.
constexpr unsigned kBlocksPerRequest = 4;
constexpr unsigned kInlineBytes = 12;
constexpr unsigned kUdInlineBytes = 140;

const char* state_name(unsigned state) {
  constexpr std::array kNames{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return state < kNames.size() ? kNames[state] : "unknown";
}

ibv_qp* create(QpKind kind, const QpSetup& setup) {
  ibv_qp_init_attr_ex common{};
  common.qp_context = setup.owner;
  common.send_cq = setup.cq;
  common.recv_cq = setup.cq;
  common.srq = kind == QpKind::kDcInitiator ? nullptr : setup.srq;
  common.comp_mask = IBV_QP_INIT_ATTR_PD;
  common.pd = kind == QpKind::kDcTarget ? setup.port->device.pd() : setup.pd;  // a target rings no doorbell
  common.qp_type = kind == QpKind::kRc ? IBV_QPT_RC : kind == QpKind::kUd ? IBV_QPT_UD : IBV_QPT_DRIVER;
  if (kind != QpKind::kDcTarget) {
    common.cap.max_send_wr = setup.send_blocks / kBlocksPerRequest;
    common.cap.max_send_sge = 1;
    common.cap.max_inline_data = kind == QpKind::kUd ? kUdInlineBytes : kInlineBytes;
  }

  mlx5dv_qp_init_attr direct{};
  if (common.qp_type == IBV_QPT_DRIVER) {
    direct.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
    direct.dc_init_attr.dc_type = kind == QpKind::kDcTarget ? MLX5DV_DCTYPE_DCT : MLX5DV_DCTYPE_DCI;
  }
  if (kind == QpKind::kDcTarget) {
    direct.dc_init_attr.dct_access_key = setup.access_key;
  }
  // By default received messages are scattered into their CQE, and the replies to our own reads are not.
  if (!setup.scatter_to_cqe) {
    direct.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
    direct.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
  }
  return created(mlx5dv_create_qp(setup.pd->context, &common, &direct), "mlx5dv_create_qp");
}

mlx5dv_qp raw_view(ibv_qp* qp) {
  mlx5dv_qp raw{};
  mlx5dv_obj object{};
  object.qp = {qp, &raw};
  check(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), "mlx5dv_init_obj");
  return raw;
}

}  // namespace

QueuePair::QueuePair(QpKind kind, const QpSetup& setup)
    : setup_(setup), qp_(create(kind, setup)), kind_(kind) {
  initialise();
}

mlx5::SendRing QueuePair::send_ring() const {
  const mlx5dv_qp raw = raw_view(qp_.get());
  return {{static_cast<std::byte*>(raw.sq.buf), size_t{raw.sq.wqe_cnt} * raw.sq.stride},
          reinterpret_cast<mlx5::Be32*>(raw.dbrec) + mlx5::kSendRecord,
          number()};
}

mlx5::Doorbell QueuePair::doorbell() const {
  const mlx5dv_qp raw = raw_view(qp_.get());
  return {raw.bf.reg, raw.bf.size};
}

void QueuePair::initialise() {
  const Port& port = *setup_.port;
  ibv_qp_attr attributes{};
  attributes.pkey_index = port.pkey_index;
  attributes.port_num = port.number;
  int mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  if (kind_ == QpKind::kUd) {
    attributes.qkey = setup_.access_key;
    mask |= IBV_QP_QKEY;
  } else if (kind_ != QpKind::kDcInitiator) {
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                                 (port.device.has_atomics() ? IBV_ACCESS_REMOTE_ATOMIC : 0);
    mask |= IBV_QP_ACCESS_FLAGS;
  }
  move_to(IBV_QPS_INIT, attributes, mask);

  if (kind_ == QpKind::kUd) {
    activate({}, 0);
  } else if (kind_ != QpKind::kRc) {
    // A DC QP has no one destination. The kernel still wants a path, for its source and its limits.
    ibv_qp_attr receiving{};
    receiving.path_mtu = port.mtu;
    receiving.ah_attr = port.path_to({.lid = port.attributes.lid, .gid = port.source.entry.gid});
    receiving.min_rnr_timer = setup_.retry.rnr_timer;
    activate(receiving,
             IBV_QP_PATH_MTU | IBV_QP_AV | (kind_ == QpKind::kDcTarget ? IBV_QP_MIN_RNR_TIMER : 0));
  }
}

void QueuePair::connect(const Destination& destination, uint32_t remote_qpn, ibv_mtu mtu) {
  ibv_qp_attr receiving{};
  receiving.path_mtu = mtu;
  receiving.ah_attr = setup_.port->path_to(destination);
  receiving.dest_qp_num = remote_qpn;
  // All that the device can take, so that the peer's setting need not match ours.
  receiving.max_dest_rd_atomic = setup_.port->device.attributes().max_qp_rd_atom;
  receiving.min_rnr_timer = setup_.retry.rnr_timer;
  activate(receiving, IBV_QP_PATH_MTU | IBV_QP_AV | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

void QueuePair::activate(ibv_qp_attr receiving, int mask) {
  move_to(IBV_QPS_RTR, receiving, mask);
  if (kind_ == QpKind::kDcTarget) {
    return;
  }
  ibv_qp_attr sending{};
  sending.timeout = setup_.retry.timeout;
  sending.retry_cnt = setup_.retry.retries;
  sending.rnr_retry = setup_.retry.rnr_retries;
  sending.max_rd_atomic = setup_.retry.reads_in_flight;
  constexpr int kReliable = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  move_to(IBV_QPS_RTS, sending, IBV_QP_SQ_PSN | (kind_ == QpKind::kUd ? 0 : kReliable));
}

void QueuePair::move_to(ibv_qp_state state, ibv_qp_attr attributes, int mask) {
  attributes.qp_state = state;
  const int result = ibv_modify_qp(qp_.get(), &attributes, mask | IBV_QP_STATE);
  if (result != 0) {
    throw_error(result, fmt::format("ibv_modify_qp of QP {:#x} to {}", number(), state_name(state)));
  }
}

bool QueuePair::stop() noexcept {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  return ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE) == 0;
}

void QueuePair::restart() {
  move_to(IBV_QPS_RESET, {}, 0);
  initialise();
}

std::optional<ibv_qp_attr> QueuePair::query() const noexcept {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  // The driver fills in everything, whatever the mask; but for a DC target, where it takes only a few bits.
  const bool worked = ibv_query_qp(qp_.get(), &attributes, IBV_QP_STATE, &unused) == 0;
  return worked ? std::optional(attributes) : std::nullopt;
}

}  // namespace belfry::verbs
