// Opening, describing, arming and closing an interface.
#include "transport/base/interface.h"

#include <fmt/core.h>

#include <bit>
#include <random>

#include "transport/base/entry.h"
#include "transport/process.h"
#include "ucx/boundary.h"

namespace belfry::transport {
namespace {

using verbs::QpKind;

constexpr unsigned kShortestSendQueue = 32;
constexpr unsigned kFewestCredits = 128;
constexpr size_t kAmPieces = 3;

template <typename T>
T parameter(const uct_iface_params_t& params, uint64_t field, const T& value, T otherwise) {
  return (params.field_mask & field) != 0 ? value : otherwise;
}

std::vector<uct_alloc_method_t> methods_of(const IbConfig& config) {
  return {config.base.alloc_methods.methods,
          config.base.alloc_methods.methods + config.base.alloc_methods.count};
}

// A message inside its CQE has no headroom, and cannot be aligned.
bool scatters(const ucx::Opening& opening, const IbConfig& config, const Profile& profile) {
  return profile.kind != QpKind::kUd && config.receive_inline > 0 &&
         (opening.params.field_mask & UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT) == 0;
}

size_t payload_size(const IbConfig& config, const Profile& profile, const verbs::Port& port) {
  const size_t packet = verbs::mtu_bytes(port.mtu);
  return (profile.kind == QpKind::kUd ? std::min(config.segment_size, packet) : config.segment_size) -
         profile.wire_prefix;
}

Limits message_limits(size_t room, size_t buffer) {
  const size_t in_line = std::min(room - mlx5::kInlineHeaderSize, buffer);
  return {.am_short = in_line,
          .am_buffer = buffer,
          .am_header = in_line - kAmPieces * mlx5::kSegmentSize,
          .am_pieces = kAmPieces};
}

Receiver::Options receiver_options(const uct_iface_params_t& params, const IbConfig& config,
                                   const Profile& profile, const verbs::Port& port) {
  const bool is_aligned = (params.field_mask & UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT) != 0;
  if (!is_aligned && (params.field_mask & UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET) != 0) {
    throw std::invalid_argument("alignment offset has no effect without alignment");
  }
  if (is_aligned && !std::has_single_bit(params.am_alignment)) {
    throw std::invalid_argument(fmt::format("an alignment of {} is not a power of two", params.am_alignment));
  }
  return {
      // A datagram is as large as its sender's settings allow.
      .payload_size = profile.kind == QpKind::kUd
                          ? verbs::mtu_bytes(port.attributes.active_mtu) - profile.wire_prefix
                          : config.segment_size,
      .prefix_size = profile.receive_prefix,
      .headroom = parameter<size_t>(params, UCT_IFACE_PARAM_FIELD_RX_HEADROOM, params.rx_headroom, 0),
      .alignment = is_aligned ? params.am_alignment : 64,
      .alignment_offset =
          parameter<size_t>(params, UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET, params.am_align_offset, 0),
      .first_count = std::min(profile.first_receives, config.receive_queue_length),
      .max_count = config.receive_queue_length,
      .max_buffers = static_cast<size_t>(config.max_receive_buffers),
  };
}

unsigned send_blocks(const IbConfig& config) {
  return std::bit_ceil(std::max(config.send_queue_length, kShortestSendQueue));
}

// The forms that are known to work: the kernel's on UD, and UCX's on RC and DC.
Transmitter::Nop nop_for(QpKind kind, size_t body_offset) {
  if (kind == QpKind::kUd) {
    return {.flags = mlx5::kSignalled, .segments = 1};
  }
  return {.flags = mlx5::kSignalled | mlx5::kFence,
          .segments = static_cast<uint8_t>(body_offset / mlx5::kSegmentSize)};
}

// A Q_Key with its top bit set is privileged.
uint32_t new_access_key() { return std::random_device()() >> 1; }

}  // namespace

Interface::Interface(const ucx::Opening& opening, const IbConfig& config, const Profile& transport_profile)
    : ucx::Interface(opening),
      name_(opening.transport),
      config_(validated(config, Domain::of(opening.md).device())),
      release_{{}, this},
      domain(Domain::of(opening.md)),
      profile(transport_profile),
      port(domain.device(), domain.port_number(opening.params.mode.device.dev_name), port_wishes(config)),
      identity(Identity::of_this_process()),
      device_address(DeviceAddress::of(port)),
      body_offset(mlx5::kSegmentSize + (profile.kind == QpKind::kRc ? 0
                                        : port.needs_long_vector()  ? sizeof(mlx5::AddressVector)
                                                                    : sizeof(mlx5::ShortAddressVector))),
      needs_lock(profile.is_async || worker->thread_mode == UCS_THREAD_MODE_MULTI),
      lock(worker->async),
      mailbox(domain),
      limits(message_limits(kMaxWqeSize - body_offset - profile.wire_prefix,
                            payload_size(config, profile, port))),
      max_poll(config.max_poll),
      cq(domain.device(), config.receive_queue_length + std::max(config.send_cq_length, kFewestCredits) + 1,
         scatters(opening, config, profile) && config.receive_inline > 32 ? 128 : 64, &mailbox),
      rx(domain, methods_of(config), receiver_options(opening.params, config, profile, port), &mailbox,
         release_),
      buffers(domain, methods_of(config),
              {.name = "belfry send buffers",
               .data_offset = sizeof(Operation),
               .data_size = std::max(limits.am_buffer, 2 * kMaxWqeSize),
               .first_count = 32,
               .max_count = static_cast<size_t>(config.max_send_buffers)}),
      records(domain, methods_of(config),
              {.name = "belfry operations",
               .data_offset = sizeof(Operation),
               .data_size = sizeof(uint64_t),
               .first_count = 63}),
      tx({.credits = cq.ring.entries() - 1 - config.receive_queue_length,  // verbs promise one entry fewer
          .moderation = std::min(config.moderation, send_blocks(config) / 2),
          .threads_vary = worker->thread_mode != UCS_THREAD_MODE_SINGLE,
          .nop = nop_for(profile.kind, body_offset)},
         agenda, counters),
      doorbell_domain_(domain.device()),
      qp_setup_{.port = &port,
                .pd = doorbell_domain_.pd(),
                .cq = cq.get(),
                .srq = rx.srq(),
                .owner = &mailbox,
                .send_blocks = send_blocks(config),
                .scatter_to_cqe = scatters(opening, config, profile),
                .access_key = new_access_key(),
                .retry = profile.retry},
      peers_(port, profile.kind != QpKind::kRc),
      endpoints_(profile.endpoint_size) {
  mailbox.watch(cq.event_fd());
  install_operations();
  update_tracing();
}

void Interface::install_operations() {
  release_.cb = [](uct_recv_desc_t* release, void* descriptor) {
    Interface& self = *static_cast<Release*>(release)->interface;
    const auto entered = self.enter();
    if (self.rx.release(self.rx.lent(descriptor))) {
      self.publish_receives();
    }
  };

  uct_iface_ops_t& ops = operations();
  ops.ep_create = [](const uct_ep_params_t* params, uct_ep_h* ep) {
    return of(params->iface).create(*params, *ep);
  };
  ops.ep_destroy = [](uct_ep_h ep) {
    Interface& self = of(ep->iface);
    const auto entered = self.enter();
    self.destroy(Endpoint::of(ep));
  };
  install_call<add_pending>(*this, ops.ep_pending_add);
  install_call<flush_endpoint>(*this, ops.ep_flush);
  install_call<check_endpoint>(*this, ops.ep_check);
  ops.ep_pending_purge = [](uct_ep_h ep, uct_pending_purge_callback_t callback, void* argument) {
    Interface& self = of(ep->iface);
    const auto entered = self.enter();
    self.purge_pending(Endpoint::of(ep), callback, argument);
  };
  ops.iface_flush = [](uct_iface_h iface, unsigned /*flags*/, uct_completion_t* completion) {
    if (completion != nullptr) {
      return UCS_ERR_UNSUPPORTED;
    }
    Interface& self = of(iface);
    const auto entered = self.enter();
    const bool is_done = self.is_dead_ || (self.flush_all() && self.duties_.empty() &&
                                           self.waiting_endpoints_ == 0 && !self.has_results_to_deliver());
    self.tx.ring_deferred();
    return is_done ? UCS_OK : UCS_INPROGRESS;
  };
  ops.iface_event_fd_get = [](uct_iface_h iface, int* fd) {
    *fd = of(iface).mailbox.event_fd();
    return UCS_OK;
  };
  ops.iface_event_arm = [](uct_iface_h iface, unsigned /*events*/) { return of(iface).arm(); };
  ops.iface_close = [](uct_iface_h iface) { of(iface).close(); };
  ops.iface_get_device_address = [](uct_iface_h iface, uct_device_addr_t* address) {
    mlx5::store(reinterpret_cast<std::byte*>(address), of(iface).device_address);
    return UCS_OK;
  };
  ops.iface_get_address = [](uct_iface_h iface, uct_iface_addr_t* address) {
    if (of(iface).profile.kind != QpKind::kRc) {
      mlx5::store(reinterpret_cast<std::byte*>(address), of(iface).own_address_);
    }
    return UCS_OK;
  };
}

void Interface::go_public() {
  if (ucx::logs(UCS_LOG_LEVEL_DEBUG)) {
    const verbs::GidEntry& source = port.source.entry;
    ucx::log(UCS_LOG_LEVEL_DEBUG,
             fmt::format(
                 "opened {} on {}: lid {} gid[{}] {} ({}) pkey {:#x} mtu {}, {} CQEs, {} receive buffers",
                 name(), port.name, port.attributes.lid, source.index, verbs::to_string(source.gid),
                 port.source.reason, port.pkey, verbs::mtu_bytes(port.mtu), cq.ring.entries(), rx.posted()));
  }
  Process::instance().add(*this);
}

void Interface::close() {
  take_leave();
  Process::instance().remove(*this);
  delete this;
}

// One CQ serves both directions, so any completion wakes, whichever events were asked for.
ucs_status_t Interface::arm() {
  const auto entered = enter();
  tx.ring_deferred();
  if (cq.ring.has_entry() || agenda.has(Agenda::kWork) || has_results_to_deliver() || mailbox.has_mail()) {
    return UCS_ERR_BUSY;
  }
  cq.arm();
  if (agenda.has(Agenda::kTracing)) {
    tracer.armed();
  }
  return UCS_OK;
}

void Interface::update_tracing() {
  const bool is_wanted = tracer.is_wanted();
  is_wanted ? agenda.add(Agenda::kTracing) : agenda.remove(Agenda::kTracing);
  tx.set_tracer(is_wanted ? &tracer : nullptr);
}

void Interface::describe(uct_iface_attr_t& attributes) const noexcept {
  attributes.cap.flags = UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_AM_ZCOPY |
                         UCT_IFACE_FLAG_PENDING | UCT_IFACE_FLAG_CB_SYNC | UCT_IFACE_FLAG_EP_CHECK |
                         UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE | ucx::kInterNodeFlag;
  attributes.cap.event_flags =
      UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;
  attributes.cap.am.max_short = limits.am_short;
  attributes.cap.am.max_bcopy = limits.am_buffer;
  attributes.cap.am.max_zcopy = limits.am_buffer;
  attributes.cap.am.max_hdr = limits.am_header;
  attributes.cap.am.max_iov = limits.am_pieces;
  attributes.cap.am.opt_zcopy_align = 512;  // the largest PCIe payload
  attributes.cap.am.align_mtu = verbs::mtu_bytes(port.mtu);

  const bool is_per_endpoint = profile.kind == QpKind::kRc;
  attributes.cap.flags |= is_per_endpoint ? UCT_IFACE_FLAG_CONNECT_TO_EP : UCT_IFACE_FLAG_CONNECT_TO_IFACE;
  (is_per_endpoint ? attributes.ep_addr_len : attributes.iface_addr_len) = sizeof(QueueAddress);
  attributes.device_addr_len = sizeof(DeviceAddress);
  attributes.bandwidth.shared = port.bandwidth();
  attributes.latency = ucs_linear_func_make(port.latency(), 0);
  attributes.priority = 70;  // above any that stock UCX gives an mlx5 device
  attributes.max_num_eps = config_.base.max_num_eps;
  attributes.dev_num_paths = 1;
}

// UCP chooses protocols by these. With its own mlx5 transports' figures it chooses as it does for them. With
// lower ones it finds every protocol bound by the wire, and breaks the tie with a handshake and a copy.
ucx::OperationCosts Interface::costs() const noexcept {
  const double software = profile.kind == QpKind::kUd ? 80e-9 : 40e-9;
  return {.post = software,
          .copy = 5e-9,
          .doorbell = 40e-9,
          .completion = 20e-9,
          .fetch = 350e-9,
          .receive = software};
}

}  // namespace belfry::transport
