#include "transport/harness/unpublished.h"

#include <array>

#include "ucx/abi.h"

namespace belfry::test {
namespace abi = ucx::abi;

extern "C" {
ucs_status_t uct_ep_invalidate(uct_ep_h endpoint, const uint64_t* field_mask);
ucs_status_t uct_iface_estimate_perf(uct_iface_h iface, abi::PerfAttributes* attributes);
ucs_status_t uct_md_mem_dereg_v2(uct_md_h md, const abi::DeregisterParams* params);
#if BELFRY_UCX_SINCE(15)
ucs_status_t uct_md_query_v2(uct_md_h md, abi::MdAttributes* attributes);
#endif
#if BELFRY_UCX_SINCE(16)
int uct_ep_is_connected(uct_ep_h endpoint, const abi::ConnectedParams* params);
ucs_status_t uct_md_mkey_pack_v2(uct_md_h md, uct_mem_h handle, void* address, size_t length,
                                 const abi::PackParams* params, void* key);
#else
ucs_status_t uct_md_mkey_pack_v2(uct_md_h md, uct_mem_h handle, const abi::PackParams* params, void* key);
#endif
}

ucs_status_t invalidate(const Endpoint& endpoint) {
  // The argument was a word of flags before it became a pointer to parameters.
  static constexpr uint64_t kNoFields = 0;
  return uct_ep_invalidate(endpoint.get(), BELFRY_UCX_SINCE(22) ? &kNoFields : nullptr);
}

std::optional<bool> is_connected([[maybe_unused]] const Endpoint& endpoint,
                                 [[maybe_unused]] const Card& peer) {
#if BELFRY_UCX_SINCE(16)
  using Params = abi::ConnectedParams;
  const Params params{Params::kDevice | (peer.endpoint.empty() ? Params::kInterface : Params::kEndpoint),
                      peer.device_address(), peer.iface_address(), peer.endpoint_address()};
  return uct_ep_is_connected(endpoint.get(), &params) != 0;
#else
  return std::nullopt;
#endif
}

Estimate estimate(const Node& node, Kind kind) {
  using enum abi::Operation;
  using Attributes = abi::PerfAttributes;
  constexpr std::array kOperations{kAmShort,  kAmShort,  kAmBcopy,  kAmZcopy, kPutShort,
                                   kPutBcopy, kPutZcopy, kGetBcopy, kGetZcopy};
  Attributes attributes{};
  attributes.field_mask = Attributes::kOperation | Attributes::kSendPre | Attributes::kSendPost |
                          Attributes::kReceive | Attributes::kBandwidth | Attributes::kLatency;
  attributes.operation = kOperations.at(static_cast<size_t>(kind));
  check(uct_iface_estimate_perf(node.iface(), &attributes), "uct_iface_estimate_perf");
  return {.send_overhead = attributes.send_pre_overhead + attributes.send_post_overhead,
          .receive_overhead = attributes.recv_overhead,
          .latency = attributes.latency.c,
          .bandwidth = attributes.bandwidth.shared + attributes.bandwidth.dedicated};
}

bool invalidates_keys(const Domain& domain) {
#if BELFRY_UCX_SINCE(15)
  constexpr uint64_t kFlagsField = 1 << 2;
  abi::MdAttributes attributes{};
  attributes.field_mask = kFlagsField;
  check(uct_md_query_v2(domain.get(), &attributes), "uct_md_query_v2");
  return (attributes.flags & abi::kInvalidateByKind) == abi::kInvalidateByKind;
#else
  return (domain.attributes().cap.flags & UCT_MD_FLAG_INVALIDATE) != 0;
#endif
}

Grant revocable_grant(const Domain& domain, const Region& region) {
  constexpr unsigned kInvalidateRemoteAccess = 1;
  const abi::PackParams params{abi::PackParams::kFlags, kInvalidateRemoteAccess};
  Grant grant{reinterpret_cast<uintptr_t>(region.at(0)),
              std::string(domain.attributes().rkey_packed_size, '\0')};
  check(uct_md_mkey_pack_v2(domain.get(), region.handle(),
#if BELFRY_UCX_SINCE(16)
                            region.at(0), region.bytes().size(),
#endif
                            &params, grant.key.data()),
        "uct_md_mkey_pack_v2");
  return grant;
}

ucs_status_t revoke(const Domain& domain, Region& region, Completion& revoked) {
  using Params = abi::DeregisterParams;
  const Params params{Params::kMemh | Params::kFlags | Params::kCompletion, Params::kInvalidate,
                      region.release(), &revoked};
  return uct_md_mem_dereg_v2(domain.get(), &params);
}

}  // namespace belfry::test
