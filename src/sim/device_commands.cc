#include <rdma/mlx5-abi.h>

#include <algorithm>
#include <climits>

#include "sim/driver.h"

namespace belfry::sim {
namespace {

constexpr uint64_t kFirmware = 20ULL << 32 | 31 << 16 | 1014;
constexpr uint32_t kMaxObjects = 1U << 23;

constexpr uint8_t kWidth4x = 2;
constexpr uint8_t kSpeedEdr = 32;
constexpr uint8_t kPhysicalPolling = 2;
constexpr uint8_t kPhysicalLinkUp = 5;

void check_region(const ib_uverbs_reg_mr& request) {
  const uint32_t access = request.access_flags;
  constexpr uint32_t kKnown = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                              IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |
                              IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IB_UVERBS_ACCESS_OPTIONAL_RANGE;
  require((request.start ^ request.hca_va) % page_size() == 0 && (access & ~kKnown) == 0);
  require((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) == 0 ||
          (access & IBV_ACCESS_LOCAL_WRITE) != 0);
  // Linux 6.1 says EINVAL, but rdma-core's tests skip only on this.
  require((access & IBV_ACCESS_ON_DEMAND) == 0, EOPNOTSUPP);
}

}  // namespace

void query_device(const Call& call) {
  const Host& host = call.adapter.host;
  ib_uverbs_ex_query_device_resp response{};
  ib_uverbs_query_device_resp& device = response.base;
  device.fw_ver = kFirmware;
  device.node_guid = mlx5::Be64(host.guid(host.port_index(call.context.device, 1))).raw();
  device.sys_image_guid = device.node_guid;
  device.max_mr_size = UINT64_MAX;
  device.page_size_cap = ~uint64_t{0xfff};
  device.vendor_id = 0x02c9;
  device.vendor_part_id = host.part;
  device.max_qp = host.max_qps;
  device.max_qp_wr = kMaxQueueEntries;
  device.device_cap_flags =
      IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN;
  device.max_sge = device.max_sge_rd = kMaxSges;
  device.max_cq = device.max_mr = device.max_pd = device.max_srq = kMaxObjects;
  device.max_cqe = kMaxCqEntries;
  device.max_qp_rd_atom = device.max_qp_init_rd_atom = kMaxReadsInFlight;
  device.max_res_rd_atom = kMaxReadsInFlight * host.max_qps;
  device.atomic_cap = host.atomics == Atomics::kNone ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA;
  device.max_ah = INT_MAX;
  device.max_srq_wr = kMaxSrqEntries;
  device.max_srq_sge = kMaxSges + 1;
  device.max_pkeys = kPkeyTableSize;
  device.local_ca_ack_delay = 16;
  device.phys_port_cnt = host.ports_per_device;
  if (!call.command.is_extended()) {
    call.command.respond(device);
    return;
  }
  response.response_length = sizeof(response);
  response.device_cap_flags_ex = device.device_cap_flags;
  mlx5_ib_query_device_resp driver{};
  driver.response_length = sizeof(driver);
  driver.flags = MLX5_IB_QUERY_DEV_RESP_FLAGS_CQE_128B_PAD | MLX5_IB_QUERY_DEV_RESP_FLAGS_SCAT2CQE_DCT;
  call.command.respond(response, driver);
}

void query_port(const Call& call) {
  const Host& host = call.adapter.host;
  const unsigned number = call.command.request<ib_uverbs_query_port>().port_num;
  require(host.has_port(number));
  const unsigned index = host.port_index(call.context.device, number);
  const Port& port = host.ports[index];
  const ibv_port_state state = call.adapter.port_states[index];
  ib_uverbs_query_port_resp response{};
  response.max_msg_sz = kMaxMessage;
  response.gid_tbl_len = kGidTableSize;
  response.pkey_tbl_len = port.roce ? 1 : kPkeyTableSize;
  response.state = state;
  response.max_mtu = IBV_MTU_4096;
  response.active_mtu = port.mtu;
  response.active_width = kWidth4x;
  response.active_speed = kSpeedEdr;
  response.phys_state = state == IBV_PORT_DOWN ? kPhysicalPolling : kPhysicalLinkUp;
  if (port.roce) {
    response.link_layer = IBV_LINK_LAYER_ETHERNET;
    response.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
    response.flags = IBV_QPF_GRH_REQUIRED;
  } else {
    response.link_layer = IBV_LINK_LAYER_INFINIBAND;
    response.lid = port.state == IBV_PORT_ACTIVE || state == IBV_PORT_ACTIVE ? port.lid : UINT16_MAX;
    response.sm_lid = state == IBV_PORT_ACTIVE ? 1 : 0;
    response.max_vl_num = 3;
    response.subnet_timeout = 18;
  }
  call.command.respond(response);
}

void register_memory(const Call& call) {
  const auto request = call.command.request<ib_uverbs_reg_mr>();
  check_region(request);
  auto region = std::make_unique<MemoryRegion>(call.adapter.host, call.adapter.keys,
                                               call.context.domains.at(request.pd_handle), request);
  ++counters.registrations;
  ib_uverbs_reg_mr_resp response{};
  response.lkey = response.rkey = region->key();
  response.mr_handle = call.context.regions.add(std::move(region));
  call.command.respond(response);
}

void reregister_memory(const Call& call) {
  const auto change = call.command.request<ib_uverbs_rereg_mr>();
  require(change.flags != 0 && (change.flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) == 0);
  MemoryRegion& region = call.context.regions.at(change.mr_handle);
  ib_uverbs_reg_mr request = region.request();
  if ((change.flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
    request.start = change.start;
    request.length = change.length;
    request.hca_va = change.hca_va;
  }
  request.pd_handle = (change.flags & IBV_REREG_MR_CHANGE_PD) != 0 ? change.pd_handle : request.pd_handle;
  request.access_flags =
      (change.flags & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? change.access_flags : request.access_flags;
  check_region(request);
  region.change(call.adapter.host, call.context.domains.at(request.pd_handle), request);
  call.command.respond(std::array{region.key(), region.key()});
}

// A `destination` is resolved to a MAC address, which needs the source to be of the same family.
void check_address(const Port& port, bool global, unsigned source_gid, const Gid* destination) {
  require(global || !port.roce);
  if (global) {
    require(source_gid < kGidTableSize);
    require(port.gids[source_gid].type != GidType::kEmpty, ENODATA);
    require(!port.roce || destination == nullptr ||
            is_ipv4(*destination) == is_ipv4(port.gids[source_gid].gid));
  }
}

void create_address_handle(const Call& call) {
  const Host& host = call.adapter.host;
  const auto request = call.command.request<ib_uverbs_create_ah>();
  require(host.has_port(request.attr.port_num));
  const Gid destination = std::to_array(request.attr.grh.dgid);
  check_address(host.ports[host.port_index(call.context.device, request.attr.port_num)],
                request.attr.is_global != 0, request.attr.grh.sgid_index, &destination);
  std::unique_ptr<AddressHandle> handle(new AddressHandle{Use(&call.context.domains.at(request.pd_handle))});
  mlx5_ib_create_ah_resp response{};
  response.response_length = offsetof(mlx5_ib_create_ah_resp, reserved);
  const Mac mac = mac_of(destination);
  std::ranges::copy(mac, response.dmac);
  call.command.respond(call.context.address_handles.add(std::move(handle)), response);
}

}  // namespace belfry::sim
