#include <rdma/mlx5-abi.h>

#include <bit>

#include "sim/driver.h"

namespace belfry::sim {
namespace {

ib_uverbs_ex_create_cq read_cq_request(Command& command) {
  if (command.is_extended()) {
    return command.request<ib_uverbs_ex_create_cq>();
  }
  const auto plain = command.request<ib_uverbs_create_cq>();
  ib_uverbs_ex_create_cq request{};
  request.user_handle = plain.user_handle;
  request.cqe = plain.cqe;
  request.comp_vector = plain.comp_vector;
  request.comp_channel = plain.comp_channel;
  return request;
}

uint32_t max_work_requests(const SharedReceiveQueue& srq) { return srq.queue.shape().entries - 1; }

}  // namespace

int create_channel(const Call& call) {
  File reader;
  auto channel = std::make_shared<EventQueue>(EventQueue::Kind::kCompletion, reader);
  call.context.channels[reader.get()] = std::move(channel);
  call.command.respond(ib_uverbs_create_comp_channel_resp{.fd = static_cast<uint32_t>(reader.get())});
  return reader.release();
}

void create_cq(const Call& call) {
  Context& context = call.context;
  const ib_uverbs_ex_create_cq request = read_cq_request(call.command);
  const auto driver = call.command.driver_request<mlx5_ib_create_cq>();
  require(request.cqe <= kMaxCqEntries && request.comp_vector < kCompletionVectors);
  require(driver.cqe_size == sizeof(mlx5::Cqe) || driver.cqe_size == 2 * sizeof(mlx5::Cqe));
  require((request.flags & ~IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) == 0 && driver.cqe_comp_en == 0, EOPNOTSUPP);
  require((driver.flags & MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX) != 0);
  context.arm_page = &context.doorbells.at(driver.uar_page_index);
  std::shared_ptr<EventQueue> channel;
  if (request.comp_channel >= 0) {
    require(context.channels.contains(request.comp_channel), EBADF);
    channel = context.channels[request.comp_channel];
  }
  const CompletionQueue::Shape shape{.buffer = driver.buf_addr,
                                     .record = driver.db_addr,
                                     .entries = std::bit_ceil(request.cqe + 1),
                                     .entry_size = driver.cqe_size,
                                     .ignores_overrun = request.flags != 0,
                                     .user_handle = request.user_handle};
  context.armable.reserve(context.armable.size() + 1);
  ib_uverbs_ex_create_cq_resp response{};
  response.base.cq_handle =
      context.cqs.add(std::make_unique<CompletionQueue>(call.adapter.host, shape, channel));
  response.base.cqe = shape.entries - 1;
  response.response_length = sizeof(response);
  if (channel) {
    context.armable.push_back(&context.cqs.at(response.base.cq_handle));
  }
  const mlx5_ib_create_cq_resp number{.cqn = response.base.cq_handle + kFirstCqn, .reserved = 0};
  if (call.command.is_extended()) {
    call.command.respond(response, number);
  } else {
    call.command.respond(response.base, number);
  }
}

void resize_cq(const Call& call) {
  const auto request = call.command.request<ib_uverbs_resize_cq>();
  const auto driver = call.command.driver_request<mlx5_ib_resize_cq>();
  CompletionQueue& cq = call.context.cqs.at(request.cq_handle);
  require(request.cqe >= 1 && request.cqe <= kMaxCqEntries && driver.cqe_size == cq.entry_size());
  const uint32_t entries = std::bit_ceil(request.cqe + 1);
  cq.resize(call.adapter.host, driver.buf_addr, entries);
  call.command.respond(entries - 1);
}

void destroy_cq(const Call& call) {
  const auto cq = call.context.cqs.remove(call.command.request<ib_uverbs_destroy_cq>().cq_handle);
  std::erase(call.context.armable, cq.get());
  call.command.respond(
      ib_uverbs_destroy_cq_resp{.comp_events_reported = cq->withdraw_events(),
                                .async_events_reported = call.context.async_events.withdraw(cq->events)});
}

void create_srq(const Call& call) {
  const auto request = call.command.request<ib_uverbs_create_srq>();
  const auto driver = call.command.driver_request<mlx5_ib_create_srq>();
  require(request.max_wr <= kMaxSrqEntries && request.max_sge <= kMaxSges + 1);
  ProtectionDomain& domain = call.context.domains.at(request.pd_handle);
  const ReceiveQueue::Shape shape{
      .buffer = at_address(driver.buf_addr),
      .record = driver.db_addr,
      .entries = std::bit_ceil(request.max_wr + 1),
      .stride = std::bit_ceil(std::max(request.max_sge + 1, 2U)) * uint32_t{mlx5::kSegmentSize},
      .linked = true,
      .has_header = true};
  std::unique_ptr<SharedReceiveQueue> srq(new SharedReceiveQueue{
      .domain = Use(&domain),
      .memory =
          PinnedMemory(call.adapter.host, driver.buf_addr, uint64_t{shape.entries} * shape.stride, true),
      .queue = ReceiveQueue(shape, domain),
      .events = {request.user_handle}});
  ib_uverbs_create_srq_resp response{};
  response.max_wr = max_work_requests(*srq);
  response.max_sge = srq->queue.max_sges();
  response.srq_handle = call.context.srqs.add(std::move(srq));
  call.command.respond(
      response, mlx5_ib_create_srq_resp{.srqn = response.srq_handle % mlx5::kQpnMask + 1, .reserved = 0});
}

void modify_srq(const Call& call) {
  const auto request = call.command.request<ib_uverbs_modify_srq>();
  SharedReceiveQueue& srq = call.context.srqs.at(request.srq_handle);
  require((request.attr_mask & IBV_SRQ_MAX_WR) == 0);
  if ((request.attr_mask & IBV_SRQ_LIMIT) != 0) {
    require(request.srq_limit <= max_work_requests(srq));
    srq.limit = request.srq_limit;
  }
}

void query_srq(const Call& call) {
  const SharedReceiveQueue& srq =
      call.context.srqs.at(call.command.request<ib_uverbs_query_srq>().srq_handle);
  call.command.respond(ib_uverbs_query_srq_resp{.max_wr = max_work_requests(srq),
                                                .max_sge = srq.queue.max_sges(),
                                                .srq_limit = srq.limit,
                                                .reserved = 0});
}

void destroy_srq(const Call& call) {
  const auto srq = call.context.srqs.remove(call.command.request<ib_uverbs_destroy_srq>().srq_handle);
  call.command.respond(call.context.async_events.withdraw(srq->events));
}

}  // namespace belfry::sim
