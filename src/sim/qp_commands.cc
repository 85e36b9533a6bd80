#include <rdma/mlx5-abi.h>

#include <bit>

#include "sim/driver.h"

namespace belfry::sim {
namespace {

constexpr uint32_t kKnownFlags = MLX5_QP_FLAG_SIGNATURE | MLX5_QP_FLAG_SCATTER_CQE |
                                 MLX5_QP_FLAG_UAR_PAGE_INDEX | MLX5_QP_FLAG_TYPE_DCT | MLX5_QP_FLAG_TYPE_DCI |
                                 MLX5_QP_FLAG_ALLOW_SCATTER_CQE;

// The plain request is the extended one's start, after a response address.
ib_uverbs_ex_create_qp read_qp_request(Command& command) {
  if (command.is_extended()) {
    return command.request<ib_uverbs_ex_create_qp>();
  }
  const auto plain = command.request<ib_uverbs_create_qp>();
  ib_uverbs_ex_create_qp request{};
  std::memcpy(&request, reinterpret_cast<const std::byte*>(&plain) + sizeof(plain.response),
              offsetof(ib_uverbs_ex_create_qp, reserved));
  return request;
}

QpType type_of(const ib_uverbs_ex_create_qp& request, const mlx5_ib_create_qp& driver) {
  const uint32_t dc = driver.flags & (MLX5_QP_FLAG_TYPE_DCT | MLX5_QP_FLAG_TYPE_DCI);
  if (request.qp_type == IBV_QPT_DRIVER) {
    require(std::has_single_bit(dc));
    return dc == MLX5_QP_FLAG_TYPE_DCT ? QpType::kDct : QpType::kDci;
  }
  require(request.qp_type == IBV_QPT_RC || request.qp_type == IBV_QPT_UD, EOPNOTSUPP);
  return request.qp_type == IBV_QPT_RC ? QpType::kRc : QpType::kUd;
}

void choose_scatter(QueuePair& qp, uint32_t flags) {
  if ((flags & MLX5_QP_FLAG_SCATTER_CQE) == 0) {
    return;
  }
  const auto half = [](const CompletionQueue& cq) { return cq.entry_size() / 2; };
  if (qp.type == QpType::kRc || (qp.type == QpType::kDct && half(*qp.receive_cq) == 64)) {
    qp.receive_scatter = half(*qp.receive_cq);
  }
  if ((qp.type == QpType::kRc || qp.type == QpType::kDci) &&
      (qp.signals_all || (flags & MLX5_QP_FLAG_ALLOW_SCATTER_CQE) != 0)) {
    qp.send_scatter = half(*qp.send_cq);
  }
}

std::unique_ptr<QueuePair> make_qp(const Call& call, const ib_uverbs_ex_create_qp& request,
                                   const mlx5_ib_create_qp& driver) {
  Context& context = call.context;
  const QpType type = type_of(request, driver);
  require(type != QpType::kDct || request.is_srq != 0);
  require(type != QpType::kDci || (request.max_recv_wr == 0 && request.max_recv_sge == 0));
  require(driver.sq_wqe_count <= kMaxQueueEntries && driver.rq_wqe_count <= kMaxQueueEntries);
  require((driver.sq_wqe_count & (driver.sq_wqe_count - 1)) == 0 && driver.uidx <= mlx5::kQpnMask);
  ProtectionDomain& domain = context.domains.at(request.pd_handle);
  const ReceiveQueue::Shape receives{.buffer = at_address(driver.buf_addr),
                                     .record = driver.db_addr,
                                     .entries = request.is_srq != 0 ? 0 : driver.rq_wqe_count,
                                     .stride = 1U << driver.rq_wqe_shift,
                                     .linked = false,
                                     .has_header = (driver.flags & MLX5_QP_FLAG_SIGNATURE) != 0};
  std::unique_ptr<QueuePair> qp(
      new QueuePair{.context = context,
                    .type = type,
                    .user_index = driver.uidx,
                    .domain = Use(&domain),
                    .send_cq = Use(&context.cqs.at(request.send_cq_handle)),
                    .receive_cq = Use(&context.cqs.at(request.recv_cq_handle)),
                    .srq = Use(request.is_srq != 0 ? &context.srqs.at(request.srq_handle) : nullptr),
                    .send_record = RecordWord(driver.db_addr, mlx5::kSendRecord),
                    .own_receives = ReceiveQueue(receives, domain),
                    .events = {request.user_handle}});
  const uint64_t receive_bytes = uint64_t{driver.rq_wqe_count} << driver.rq_wqe_shift;
  if (const uint64_t bytes = receive_bytes + driver.sq_wqe_count * mlx5::kBlockSize; bytes != 0) {
    qp->memory = std::make_unique<PinnedMemory>(call.adapter.host, driver.buf_addr, bytes, true);
  }
  qp->sends = {.buffer = at_address(driver.buf_addr + receive_bytes), .blocks = driver.sq_wqe_count};
  qp->dc_key = driver.access_key;
  qp->signals_all = request.sq_sig_all != 0;
  choose_scatter(*qp, driver.flags);
  return qp;
}

size_t count_qps(const Adapter& adapter, unsigned device) {
  size_t count = 0;
  for (const Context* context : adapter.contexts) {
    count += context->device == device ? context->qps.size() : 0;
  }
  return count;
}

// A DCT sends nothing, and gets its number in RTR.
void plug_qp(const Call& call, QueuePair& qp, const mlx5_ib_create_qp& driver) {
  if (qp.type == QpType::kDct) {
    return;
  }
  require((driver.flags & MLX5_QP_FLAG_UAR_PAGE_INDEX) != 0);
  DoorbellPage& page = call.context.doorbells.at(driver.bfreg_index);
  if (qp.sends.blocks != 0) {
    page.add(qp);
    if (call.adapter.strict) {
      call.adapter.strict->watch(qp);
    }
  }
  qp.qpn = call.adapter.network.add_qp(qp);
}

}  // namespace

void create_qp(const Call& call) {
  const ib_uverbs_ex_create_qp request = read_qp_request(call.command);
  const auto driver = call.command.driver_request<mlx5_ib_create_qp>();
  require(request.comp_mask == 0 && request.create_flags == 0 && (driver.flags & ~kKnownFlags) == 0,
          EOPNOTSUPP);
  require(count_qps(call.adapter, call.context.device) < call.adapter.host.max_qps, ENOMEM);

  const uint32_t handle = call.context.qps.add(make_qp(call, request, driver));
  QueuePair& qp = call.context.qps.at(handle);
  try {
    plug_qp(call, qp, driver);
  } catch (const std::exception&) {
    unplug_qp(call.adapter, qp);
    call.context.qps.remove(handle);
    throw;
  }
  ib_uverbs_ex_create_qp_resp response{};
  response.base.qp_handle = handle;
  response.base.qpn = qp.qpn;
  response.base.max_send_wr = request.max_send_wr;
  response.base.max_recv_wr = request.max_recv_wr;
  response.base.max_send_sge = request.max_send_sge;
  response.base.max_recv_sge = request.max_recv_sge;
  response.base.max_inline_data = request.max_inline_data;
  response.response_length = sizeof(response);
  if (call.command.is_extended()) {
    call.command.respond(response);
  } else {
    call.command.respond(response.base);
  }
}

void query_qp(const Call& call) {
  const auto request = call.command.request<ib_uverbs_query_qp>();
  const QueuePair& qp = call.context.qps.at(request.qp_handle);
  ++counters.qp_queries;
  constexpr uint32_t kKnownOfTarget = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT |
                                      IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_PKEY_INDEX;
  ib_uverbs_modify_qp& set = *qp.attributes;
  if (qp.type == QpType::kDct) {
    // The driver never learns that one has failed.
    require((request.attr_mask & ~kKnownOfTarget) == 0 && set.qp_state == IBV_QPS_RTR);
  } else {
    set.qp_state = qp.state;
  }
  const ReceiveQueue::Shape& receives = qp.own_receives.shape();
  ib_uverbs_query_qp_resp response{};
  if (qp.type == QpType::kRc || qp.type == QpType::kDct) {
    response.dest = set.dest;
  }
  response.max_recv_wr = receives.entries;
  response.max_recv_sge = receives.entries == 0 ? 0 : qp.own_receives.max_sges();
  response.qkey = set.qkey;
  response.rq_psn = qp.connection.expected_psn & mlx5::kQpnMask;
  response.sq_psn = qp.requester.next_psn & mlx5::kQpnMask;
  response.dest_qp_num = set.dest_qp_num;
  response.qp_access_flags = qp.access;
  response.pkey_index = set.pkey_index;
  response.qp_state = response.cur_qp_state = set.qp_state;
  response.path_mtu = set.path_mtu;
  response.max_rd_atomic = set.max_rd_atomic;
  response.max_dest_rd_atomic = std::bit_floor(std::max<uint8_t>(set.max_dest_rd_atomic, 1));
  response.min_rnr_timer = set.min_rnr_timer;
  response.port_num = set.port_num;
  response.timeout = set.timeout;
  response.retry_cnt = set.retry_cnt;
  response.rnr_retry = set.rnr_retry;
  response.sq_sig_all = qp.signals_all ? 1 : 0;
  call.command.respond(response);
}

void unplug_qp(Adapter& adapter, QueuePair& qp) {
  adapter.forget(qp);
  if (qp.doorbell != nullptr) {
    qp.doorbell->remove(qp);
    if (adapter.strict) {
      adapter.strict->unwatch(qp);
    }
  }
  if (qp.qpn != 0) {
    adapter.network.remove_qp(qp.qpn);
  }
}

void destroy_qp(const Call& call) {
  const auto qp = call.context.qps.remove(call.command.request<ib_uverbs_destroy_qp>().qp_handle);
  unplug_qp(call.adapter, *qp);
  call.command.respond(call.context.async_events.withdraw(qp->events));
}

}  // namespace belfry::sim
