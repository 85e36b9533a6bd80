#include "sim/driver.h"

#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_verbs.h>

#include "sim/devx.h"

namespace belfry::sim {
namespace {

constexpr uint32_t kQpTableSize = 1U << 17;

bool releases(int command) {
  return command == IB_USER_VERBS_CMD_DEALLOC_PD || command == IB_USER_VERBS_CMD_DEREG_MR ||
         command == IB_USER_VERBS_CMD_DESTROY_AH || command == IB_USER_VERBS_CMD_DESTROY_CQ ||
         command == IB_USER_VERBS_CMD_DESTROY_SRQ || command == IB_USER_VERBS_CMD_DESTROY_QP;
}

void allocate_domain(const Call& call) {
  const uint32_t handle = call.context.domains.add(std::make_unique<ProtectionDomain>());
  call.command.respond(handle, mlx5_ib_alloc_pd_resp{.pdn = handle + 1});
}

// A host that cannot combine writes has only uncached pages.
void allocate_doorbell_page(const Host& host, Context& context, const Ioctl& call) {
  const bool blueflame = call.word(MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE) == MLX5_IB_UAPI_UAR_ALLOC_TYPE_BF;
  require(host.blueflame || !blueflame, EOPNOTSUPP);
  const uint32_t number = context.doorbells.allocate(blueflame);
  call.word(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE) = number;
  call.respond<uint32_t>(MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, number);
  call.respond<uint64_t>(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, number * page_size());
  call.respond<uint32_t>(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, page_size());
}

void dispatch(const Call& call) {
  Context& context = call.context;
  Command& command = call.command;
  switch (command.number()) {
    case IB_USER_VERBS_CMD_QUERY_DEVICE:
      return query_device(call);
    case IB_USER_VERBS_CMD_QUERY_PORT:
      return query_port(call);
    case IB_USER_VERBS_CMD_ALLOC_PD:
      return allocate_domain(call);
    case IB_USER_VERBS_CMD_DEALLOC_PD:
      context.domains.remove(command.request<ib_uverbs_dealloc_pd>().pd_handle);
      return;
    case IB_USER_VERBS_CMD_REG_MR:
      return register_memory(call);
    case IB_USER_VERBS_CMD_REREG_MR:
      return reregister_memory(call);
    case IB_USER_VERBS_CMD_DEREG_MR:
      context.regions.remove(command.request<ib_uverbs_dereg_mr>().mr_handle);
      return;
    case IB_USER_VERBS_CMD_CREATE_AH:
      return create_address_handle(call);
    case IB_USER_VERBS_CMD_DESTROY_AH:
      context.address_handles.remove(command.request<ib_uverbs_destroy_ah>().ah_handle);
      return;
    case IB_USER_VERBS_CMD_CREATE_CQ:
      return create_cq(call);
    case IB_USER_VERBS_CMD_RESIZE_CQ:
      return resize_cq(call);
    case IB_USER_VERBS_CMD_DESTROY_CQ:
      return destroy_cq(call);
    case IB_USER_VERBS_CMD_CREATE_SRQ:
      return create_srq(call);
    case IB_USER_VERBS_CMD_MODIFY_SRQ:
      return modify_srq(call);
    case IB_USER_VERBS_CMD_QUERY_SRQ:
      return query_srq(call);
    case IB_USER_VERBS_CMD_DESTROY_SRQ:
      return destroy_srq(call);
    case IB_USER_VERBS_CMD_CREATE_QP:
      return create_qp(call);
    case IB_USER_VERBS_CMD_MODIFY_QP:
      return modify_qp(call);
    case IB_USER_VERBS_CMD_QUERY_QP:
      return query_qp(call);
    case IB_USER_VERBS_CMD_DESTROY_QP:
      return destroy_qp(call);
    default:
      require(false, EOPNOTSUPP);
  }
}

}  // namespace

DeviceFile::~DeviceFile() {
  if (context_) {
    for (const auto& [handle, qp] : context_->qps) {
      qp->context.dead = true;  // its queues may be unmapped already
      unplug_qp(adapter_, *qp);
    }
    if (adapter_.strict) {
      adapter_.strict->forget(*context_);
    }
    std::erase(adapter_.contexts, context_.get());
  }
}

int DeviceFile::execute(Command& command) {
  const int number = command.number();
  ++counters.commands;
  const Occasion occasion{.device = device_, .command = number, .releases = releases(number)};
  if (number == IB_USER_VERBS_CMD_GET_CONTEXT) {
    // libmlx5 tries again without DEVX, so a refusal of that is no step that could fail.
    command.request<ib_uverbs_get_context>();
    const bool wants_devx =
        (command.driver_request<mlx5_ib_alloc_ucontext_req_v2>().flags & MLX5_IB_ALLOC_UCTX_DEVX) != 0;
    require(!wants_devx || adapter_.host.devx, EOPNOTSUPP);
  }
  if (const Fault* fault = adapter_.faults.strike(FaultKind::kCommand, occasion)) {
    require(false, fault->spec.error);
  }
  if (number == IB_USER_VERBS_CMD_GET_CONTEXT) {
    open_context(command);
    return -1;
  }
  require(context_ != nullptr);
  require(!context_->dead || occasion.releases || number == IB_USER_VERBS_CMD_MODIFY_QP, EIO);
  const Call call{adapter_, *context_, command};
  if (number == IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL) {
    return create_channel(call);
  }
  dispatch(call);
  return -1;
}

// ENOTTY sends libibverbs to the write() interface.
void DeviceFile::control(const Ioctl& call) {
  require(context_ != nullptr, ENOTTY);
  switch (call.method()) {
    case Ioctl::method(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC):
      return allocate_doorbell_page(adapter_.host, *context_, call);
    case Ioctl::method(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY):
      return;
    default:
      require(context_->devx, ENOTTY);
      execute_devx(adapter_, *context_, call);
  }
}

// The response lists no doorbell register, so libmlx5 asks for each page that it needs.
void DeviceFile::open_context(Command& command) {
  require(context_ == nullptr);
  const Host& host = adapter_.host;
  const auto request = command.driver_request<mlx5_ib_alloc_ucontext_req_v2>();

  File async_reader;
  adapter_.contexts.reserve(adapter_.contexts.size() + 1);
  std::unique_ptr<Context> context(
      new Context{.device = device_,
                  .doorbells = DoorbellPages(fd_),
                  .async_events = EventQueue(EventQueue::Kind::kAsync, async_reader),
                  .devx = (request.flags & MLX5_IB_ALLOC_UCTX_DEVX) != 0});
  adapter_.contexts.push_back(context.get());
  context_ = std::move(context);

  mlx5_ib_alloc_ucontext_resp response{};
  response.qp_tab_size = kQpTableSize;
  response.bf_reg_size = host.blueflame ? 2 * kBlueFlameBuffer : 0;
  response.cache_line_size = 64;
  response.max_sq_desc_sz = kMaxSendWqeSize;
  response.max_rq_desc_sz = kMaxReceiveWqeSize;
  response.max_send_wqebb = kMaxQueueEntries;
  response.max_recv_wr = kMaxQueueEntries;
  response.max_srq_recv_wr = kMaxQueueEntries;
  response.num_ports = host.ports_per_device;
  response.response_length = sizeof(response);
  response.cqe_version = 1;
  response.cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH;
  ib_uverbs_get_context_resp core{};
  core.async_fd = async_reader.release();
  core.num_comp_vectors = kCompletionVectors;
  command.respond(core, response);
}

}  // namespace belfry::sim
