#include <rdma/mlx5-abi.h>

#include <bit>

#include "sim/completions.h"
#include "sim/driver.h"
#include "sim/qp_transitions.h"

namespace belfry::sim {
namespace {

using Attributes = ib_uverbs_modify_qp;

constexpr uint32_t kRemoteAccess =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

// Values are cut to the width of the adapter's fields, as the driver does.
Attributes merge(Attributes old, const Attributes& request) {
  const auto take = [&](uint32_t bit, auto member, uint32_t width_mask = UINT32_MAX) {
    if ((request.attr_mask & bit) != 0) {
      old.*member = request.*member & width_mask;
    }
  };
  take(IBV_QP_QKEY, &Attributes::qkey);
  take(IBV_QP_RQ_PSN, &Attributes::rq_psn, mlx5::kQpnMask);
  take(IBV_QP_SQ_PSN, &Attributes::sq_psn, mlx5::kQpnMask);
  take(IBV_QP_DEST_QPN, &Attributes::dest_qp_num, mlx5::kQpnMask);
  take(IBV_QP_ACCESS_FLAGS, &Attributes::qp_access_flags, kRemoteAccess);
  take(IBV_QP_PKEY_INDEX, &Attributes::pkey_index);
  take(IBV_QP_PATH_MTU, &Attributes::path_mtu);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &Attributes::max_rd_atomic);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &Attributes::max_dest_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, &Attributes::min_rnr_timer, 0x1f);
  take(IBV_QP_PORT, &Attributes::port_num);
  take(IBV_QP_TIMEOUT, &Attributes::timeout, 0x1f);
  take(IBV_QP_RETRY_CNT, &Attributes::retry_cnt, 7);
  take(IBV_QP_RNR_RETRY, &Attributes::rnr_retry, 7);
  if ((request.attr_mask & IBV_QP_AV) != 0) {
    old.dest = request.dest;
  }
  return old;
}

// Reads and atomics need responder resources, which a DCT always has.
uint32_t served_access(const QueuePair& qp, const Attributes& wanted) {
  const bool serves_reads = qp.type == QpType::kDct || wanted.max_dest_rd_atomic != 0;
  return wanted.qp_access_flags & (serves_reads ? kRemoteAccess : uint32_t{IBV_ACCESS_REMOTE_WRITE});
}

void check(const Host& host, const QueuePair& qp, const Attributes& wanted, uint32_t mask) {
  require((mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)) == 0, EOPNOTSUPP);
  require((wanted.qkey & kControlledQkey) == 0, EPERM);  // as for an ordinary user
  require(host.has_port(wanted.port_num));
  const Port& port = host.ports[host.port_index(qp.context.device, wanted.port_num)];
  require(wanted.pkey_index < (port.roce ? 1 : kPkeyTableSize));
  require(wanted.max_rd_atomic <= kMaxReadsInFlight && wanted.max_dest_rd_atomic <= kMaxReadsInFlight);
  require((mask & IBV_QP_PATH_MTU) == 0 ||
          (wanted.path_mtu >= IBV_MTU_256 && wanted.path_mtu <= IBV_MTU_4096));
  if ((mask & IBV_QP_AV) != 0) {
    require(wanted.dest.port_num == wanted.port_num);
    const Gid destination = std::to_array(wanted.dest.dgid);
    check_address(port, wanted.dest.is_global != 0, wanted.dest.sgid_index,
                  qp.type == QpType::kRc ? &destination : nullptr);
  }
  require((served_access(qp, wanted) & IBV_ACCESS_REMOTE_ATOMIC) == 0 || host.atomics != Atomics::kNone,
          EOPNOTSUPP);
}

void apply(const Host& host, QueuePair& qp, Attributes wanted, uint32_t mask) {
  wanted.max_rd_atomic = std::bit_floor(std::max<uint8_t>(wanted.max_rd_atomic, 1));
  *qp.attributes = wanted;
  qp.port = host.port_index(qp.context.device, wanted.port_num);
  qp.pkey = host.ports[qp.port].roce ? UINT16_MAX : host.pkeys[wanted.pkey_index];
  qp.access = served_access(qp, wanted);
  if (qp.type == QpType::kRc && (mask & IBV_QP_AV) != 0) {
    qp.requester.address = address_of(wanted.dest, wanted.dest_qp_num);
    qp.connection.expected_psn = wanted.rq_psn;
  }
  if (qp.type != QpType::kDci && (mask & IBV_QP_SQ_PSN) != 0) {
    qp.requester.completed_psn = qp.requester.next_psn = wanted.sq_psn;
  }
}

// Answers may still be on their way, so attempts go on counting. So do a DCI's messages, which name its
// connections.
void reset(Adapter& adapter, QueuePair& qp) {
  adapter.forget(qp);
  if (adapter.strict) {
    adapter.strict->restart(qp);
  }
  Requester fresh;
  fresh.attempt = qp.requester.attempt + 1;
  fresh.completed_psn = fresh.next_psn = qp.type == QpType::kDci ? qp.requester.next_psn + 1 : 0;
  qp.requester = fresh;
  qp.connection = {};
  qp.sends = {.buffer = qp.sends.buffer, .blocks = qp.sends.blocks};
  qp.own_receives.reset();
  *qp.attributes = {};
  qp.access = 0;
  qp.state = IBV_QPS_RESET;
}

}  // namespace

void change_state(Adapter& adapter, QueuePair& qp, const ib_uverbs_modify_qp& request) {
  const uint32_t mask = request.attr_mask;
  const ibv_qp_state from = qp.state;
  const auto to = (mask & IBV_QP_STATE) != 0 ? static_cast<ibv_qp_state>(request.qp_state & 7) : from;
  require(is_legal_transition(qp.type, from, to, mask));

  if (to == IBV_QPS_RESET) {
    reset(adapter, qp);
    return;
  }
  if (to == IBV_QPS_ERR) {
    enter_error_state(adapter, qp);
    return;
  }
  require(!qp.context.dead, EIO);
  // The driver learns that a QP has failed only by a query, and picks the firmware command by what it knows.
  require(((mask & IBV_QP_CUR_STATE) != 0 ? request.cur_qp_state : qp.attributes->qp_state) == from);
  const Attributes wanted = merge(*qp.attributes, request);
  check(adapter.host, qp, wanted, mask);
  if (qp.type == QpType::kDct && to == IBV_QPS_RTR) {
    qp.qpn = adapter.network.add_qp(qp);
  }
  apply(adapter.host, qp, wanted, mask);
  qp.attributes->qp_state = qp.state = to;
  if (from == IBV_QPS_RESET && qp.doorbell != nullptr) {
    qp.doorbell->restart(qp);
  }
}

void modify_qp(const Call& call) {
  const auto request = call.command.request<ib_uverbs_modify_qp>();
  QueuePair& qp = call.context.qps.at(request.qp_handle);
  change_state(call.adapter, qp, request);
  if (call.command.is_extended()) {
    call.command.respond(
        ib_uverbs_ex_modify_qp_resp{.comp_mask = 0, .response_length = sizeof(ib_uverbs_ex_modify_qp_resp)},
        mlx5_ib_modify_qp_resp{.response_length = sizeof(mlx5_ib_modify_qp_resp),
                               .dctn = qp.qpn,
                               .ece_options = 0,
                               .reserved = 0});
  }
}

}  // namespace belfry::sim
