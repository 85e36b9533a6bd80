#include "ucx/interface.h"

#include <algorithm>
#include <bit>
#include <cstdio>

#include "ucx/boundary.h"
#include "ucx/log.h"

namespace belfry::ucx {
namespace {

using abi::unsupported;

ucs_status_t estimate(uct_iface_h iface, abi::PerfAttributes* perf) {
  using Perf = abi::PerfAttributes;
  using enum abi::Operation;
  const Interface& self = Interface::of(iface);
  uct_iface_attr_t attributes{};
  self.describe(attributes);
  const OperationCosts costs = self.costs();

  const abi::Operation operation = (perf->field_mask & Perf::kOperation) != 0 ? perf->operation : kAmShort;
  const bool bcopy = operation == kAmBcopy || operation == kPutBcopy || operation == kGetBcopy;
  const bool zcopy = operation == kAmZcopy || operation == kPutZcopy || operation == kGetZcopy;
  attributes.latency.c += bcopy || zcopy ? costs.fetch : 0;

  const auto answer = [&](uint64_t field, auto& value, auto with) {
    if ((perf->field_mask & field) != 0) {
      value = with;
    }
  };
  answer(Perf::kSendPre, perf->send_pre_overhead, costs.post + (bcopy ? costs.copy : 0));
  answer(Perf::kSendPost, perf->send_post_overhead, costs.doorbell + (zcopy ? costs.completion : 0));
  answer(Perf::kReceive, perf->recv_overhead, costs.receive);
  answer(Perf::kBandwidth, perf->bandwidth, attributes.bandwidth);
  answer(Perf::kLatency, perf->latency, attributes.latency);
  answer(Perf::kMaxInflight, perf->max_inflight_eps, SIZE_MAX);
#if BELFRY_UCX_SINCE(17)
  answer(Perf::kFlags, perf->flags, 0);
#endif
#if BELFRY_UCX_SINCE(19)
  answer(Perf::kPathBandwidth, perf->path_bandwidth, attributes.bandwidth);
#endif
  return UCS_OK;
}

int is_reachable(uct_iface_h iface, const abi::ReachableParams* params) {
  using Params = abi::ReachableParams;
  const auto has = [&](uint64_t fields) { return (params->field_mask & fields) == fields; };
#if BELFRY_UCX_SINCE(15)
  const bool same_device = has(Params::kScope) && params->scope == Params::kSameDevice;
#else
  const bool same_device = false;
#endif
  try {
    Interface::of(iface).require_reachable(
        {.device = has(Params::kDevice) ? params->device_addr : nullptr,
         .interface = has(Params::kInterface) ? params->iface_addr : nullptr},
        same_device);
    return 1;
  } catch (const std::exception& reason) {
    if (has(Params::kInfo) && params->info_string != nullptr) {
      std::snprintf(params->info_string, params->info_string_length, "%s", reason.what());
    }
    log(same_device ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_DIAG, reason.what());
    return 0;
  }
}

[[maybe_unused]] int is_connected(uct_ep_h ep, const abi::ConnectedParams* params) {
  using Params = abi::ConnectedParams;
  const auto has = [&](uint64_t field) { return (params->field_mask & field) != 0; };
  const RemoteAddresses remote{.device = has(Params::kDevice) ? params->device_addr : nullptr,
                               .interface = has(Params::kInterface) ? params->iface_addr : nullptr,
                               .endpoint = has(Params::kEndpoint) ? params->ep_addr : nullptr};
  return Interface::of(ep->iface).is_connected(ep, remote) ? 1 : 0;
}

ucs_status_t connect_to_ep(uct_ep_h ep, const uct_device_addr_t* device, const uct_ep_addr_t* address) {
  return Interface::of(ep->iface).connect(ep, {.device = device, .endpoint = address});
}

// Everything that this call asks about is a feature that Belfry lacks.
[[maybe_unused]] ucs_status_t query_v2(uct_iface_h /*iface*/, abi::InterfaceAttributes* attributes) {
  auto* fields = &attributes->field_mask + 1;
  for (size_t i = 0; i < sizeof(*attributes) / sizeof(*fields) - 1; ++i) {
    if ((attributes->field_mask >> i & 1) != 0) {
      fields[i] = 0;
    }
  }
  return UCS_OK;
}

constexpr abi::InternalOps kInternalOps{
#if BELFRY_UCX_SINCE(20)
    .iface_query_v2 = query_v2,
#endif
    .iface_estimate_perf = estimate,
    .iface_vfs_refresh = [](uct_iface_h) {},
#if BELFRY_UCX_SINCE(20) && !BELFRY_UCX_SINCE(22)
    .iface_mem_element_pack = unsupported,
#endif
    .ep_query = unsupported,
    .ep_invalidate = [](uct_ep_h ep) { return Interface::of(ep->iface).invalidate(ep); },
#if BELFRY_UCX_SINCE(14)
    .ep_connect_to_ep_v2 = [](uct_ep_h ep, const uct_device_addr_t* device, const uct_ep_addr_t* address,
                              const void*) { return connect_to_ep(ep, device, address); },
#endif
#if BELFRY_UCX_SINCE(15)
    .iface_is_reachable_v2 = is_reachable,
#endif
#if BELFRY_UCX_SINCE(16)
    .ep_is_connected = is_connected,
#endif
#if BELFRY_UCX_SINCE(20)
    .ep_get_device_ep = unsupported,
#endif
#if BELFRY_UCX_SINCE(22)
    .ep_put_sgl_zcopy = unsupported,
#endif
};

uct_iface_ops_t basic_operations() {
  // As wide as the widest result, which is a length or a pointer.
  using Refusal = ssize_t (*)();
  std::array<Refusal, sizeof(uct_iface_ops_t) / sizeof(Refusal)> refusals{};
  refusals.fill([] { return ssize_t{UCS_ERR_UNSUPPORTED}; });

  auto ops = std::bit_cast<uct_iface_ops_t>(refusals);
  ops.ep_connect_to_ep = connect_to_ep;
  ops.iface_progress_enable = abi::uct_base_iface_progress_enable;
  ops.iface_progress_disable = abi::uct_base_iface_progress_disable;
  ops.iface_query = [](uct_iface_h iface, uct_iface_attr_t* attributes) {
    *attributes = {};
    Interface::of(iface).describe(*attributes);
    return UCS_OK;
  };
  ops.iface_is_reachable = [](uct_iface_h iface, const uct_device_addr_t* device,
                              const uct_iface_addr_t* address) {
    abi::ReachableParams params{};
    params.field_mask = abi::ReachableParams::kDevice | abi::ReachableParams::kInterface;
    params.device_addr = device;
    params.iface_addr = address;
    return is_reachable(iface, &params);
  };
  return ops;
}

// UCX's own stand-in would print the payload.
ucs_status_t drop_message(void* id, void* /*data*/, size_t length, unsigned /*flags*/) {
  std::array<char, 96> line{};
  std::snprintf(line.data(), line.size(), "got active message id %zu of %zu bytes, but no handler installed",
                reinterpret_cast<size_t>(id), length);
  log(UCS_LOG_LEVEL_WARN, line.data());
  return UCS_OK;
}

}  // namespace

Interface::Interface(const Opening& opening) : abi::BaseInterface{} {
  const uct_iface_ops_t ops = basic_operations();
  const bool has_stats_root = (opening.params.field_mask & UCT_IFACE_PARAM_FIELD_STATS_ROOT) != 0;
  int init_count = 1;
  check(abi::uct_base_iface_t_init(this, &abi::uct_base_iface_t_class, &init_count, &ops, &kInternalOps,
                                   opening.md, opening.worker, &opening.params, &opening.config,
                                   has_stats_root ? opening.params.stats_root : nullptr, opening.transport),
        "opening the base interface");
  for (abi::AmHandler& handler : am) {
    handler.cb = drop_message;  // the argument is the id already
  }
}

Interface::~Interface() {
  abi::uct_base_iface_progress_disable(handle(), UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
  ucs_class_call_cleanup_chain(&abi::uct_base_iface_t_class, static_cast<abi::BaseInterface*>(this), -1);
}

}  // namespace belfry::ucx
