// Lets the calls of a verbs program move the adapter.
#include <infiniband/verbs.h>

#include "sim/interpose.h"
#include "sim/runtime.h"

struct mlx5dv_context_attr;

namespace belfry::sim {
namespace {

// Every context has libmlx5's same functions.
std::atomic<decltype(ibv_context_ops::poll_cq)> driver_poll_cq;
std::atomic<decltype(ibv_context_ops::post_send)> driver_post_send;
std::atomic<decltype(ibv_context_ops::req_notify_cq)> driver_arm_cq;

void poll_adapter() noexcept {
  if (Runtime* runtime = Runtime::if_started()) {
    runtime->poll();
  }
}

void expect_sleep() noexcept {
  if (Runtime* runtime = Runtime::if_started()) {
    runtime->expect_sleep();
  }
}

int poll_cq(ibv_cq* cq, int most, ibv_wc* completions) {
  poll_adapter();
  return driver_poll_cq.load()(cq, most, completions);
}

int post_send(ibv_qp* qp, ibv_send_wr* requests, ibv_send_wr** refused) {
  const int result = driver_post_send.load()(qp, requests, refused);
  poll_adapter();
  return result;
}

int arm_cq(ibv_cq* cq, int solicited_only) {
  const int result = driver_arm_cq.load()(cq, solicited_only);
  expect_sleep();
  return result;
}

ibv_context* hook(ibv_context* context) {
  const Runtime* runtime = Runtime::if_started();
  if (context != nullptr && runtime != nullptr && !runtime->settings().manual &&
      context->ops.poll_cq != poll_cq) {
    driver_poll_cq = std::exchange(context->ops.poll_cq, poll_cq);
    driver_post_send = std::exchange(context->ops.post_send, post_send);
    driver_arm_cq = std::exchange(context->ops.req_notify_cq, arm_cq);
  }
  return context;
}

}  // namespace
}  // namespace belfry::sim

using namespace belfry::sim;

BELFRY_SIM_EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  static auto* const next = original<decltype(ibv_open_device)>("ibv_open_device", "libibverbs.so.1");
  return hook(next(device));
}

BELFRY_SIM_EXPORT ibv_context* mlx5dv_open_device(ibv_device* device, mlx5dv_context_attr* attributes) {
  static auto* const next = original<decltype(mlx5dv_open_device)>("mlx5dv_open_device", "libmlx5.so.1");
  return hook(next(device, attributes));
}

// Programs call this to sleep, or to empty the channel just before they arm a CQ themselves and sleep.
BELFRY_SIM_EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** context) {
  static auto* const next = original<decltype(ibv_get_cq_event)>("ibv_get_cq_event", "libibverbs.so.1");
  expect_sleep();
  return next(channel, cq, context);
}
