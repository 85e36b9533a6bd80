#include "transport/settings.h"

#include <fmt/core.h>
#include <ucs/sys/string.h>

#include <algorithm>
#include <limits>
#include <stdexcept>

namespace belfry::transport {
namespace {

constexpr double kForever = std::numeric_limits<double>::infinity();

// By the names of ROCE_REACHABILITY_MODE.
constexpr std::array kReaches{verbs::Reach::kRouted, verbs::Reach::kSubnet, verbs::Reach::kAll,
                              verbs::Reach::kRouted};

template <typename T>
T within(const char* name, T value, std::type_identity_t<T> least, std::type_identity_t<T> most) {
  if (!(value >= least && value <= most)) {
    throw std::invalid_argument(
        fmt::format("UCX_{}={} is out of range: it must be from {} to {}", name, value, least, most));
  }
  return value;
}

unsigned long or_default(unsigned long value, unsigned long automatic) {
  return value == UCS_ULUNITS_AUTO ? automatic : value;
}

}  // namespace

const IbConfig& validated(const IbConfig& config, const verbs::Device& device) {
  const ibv_device_attr& limits = device.attributes();
  within("IB_SEG_SIZE", config.segment_size, 256, size_t{1} << 20);
  // Block counters have 16 bits, and are compared within half of that.
  within("IB_TX_QUEUE_LEN", config.send_queue_length, 1, std::min(16384, limits.max_qp_wr));
  within("IB_TX_CQ_LEN", config.send_cq_length, 1, limits.max_cqe / 4);
  within("IB_RX_QUEUE_LEN", config.receive_queue_length, 1, std::min(32767, limits.max_srq_wr));
  within("IB_RX_MAX_POLL", config.max_poll, 1, 4096);
  if (config.max_send_buffers != -1) {
    within("IB_TX_MAX_BUFS", config.max_send_buffers, 32, std::numeric_limits<int>::max());
  }
  if (config.max_receive_buffers != -1) {
    within("IB_RX_MAX_BUFS", config.max_receive_buffers, 32, std::numeric_limits<int>::max());
  }
  return config;
}

const UdConfig& validated(const UdConfig& config) {
  within("UD_TIMEOUT", config.timeout, 1e-3, kForever);
  within("UD_TIMER_TICK", config.tick, 1e-5, 3600);
  within("UD_TIMER_BACKOFF", config.backoff, 1, 100);
  within("UD_ASYNC_TIMER_TICK", config.async_tick, 1e-3, 3600);
  within("UD_MAX_WINDOW", config.window, 2, 8192);
  return config;
}

const DcConfig& validated(const DcConfig& config) {
  within("DC_NUM_DCI", config.initiators, 1, 1024);
  return config;
}

verbs::RetryPolicy retry_policy(const ReliableConfig& config, const verbs::Device& device,
                                verbs::QpKind kind) {
  // DC has limits of its own, which no verb tells. Every model takes this many.
  constexpr unsigned long kDcReads = 16;
  const unsigned long most_reads = std::min(device.attributes().max_qp_init_rd_atom, 255);
  const unsigned long usual_reads = kind == verbs::QpKind::kRc ? most_reads : std::min(most_reads, kDcReads);
  within("RC_FC_WND_SIZE", config.window, 2, 65535);
  return {
      .timeout = verbs::encode_timeout(within("RC_TIMEOUT", config.timeout, 1e-6, kForever)),
      .retries = static_cast<uint8_t>(within("RC_RETRY_COUNT", config.retry_count, 0, 7)),
      .rnr_timer = verbs::encode_rnr_timer(within("RC_RNR_TIMEOUT", config.rnr_timeout, 0, kForever)),
      .rnr_retries = static_cast<uint8_t>(within("RC_RNR_RETRY_COUNT", config.rnr_retry_count, 0, 7)),
      .reads_in_flight = static_cast<uint8_t>(
          within("RC_MAX_RD_ATOMIC", or_default(config.max_reads, usual_reads), 1, most_reads)),
  };
}

verbs::PortWishes port_wishes(const IbConfig& config) {
  verbs::PortWishes wishes{
      .service_level = static_cast<uint8_t>(within("IB_SL", or_default(config.service_level, 0), 0, 15)),
      .hop_limit = static_cast<uint8_t>(within("IB_HOP_LIMIT", config.hop_limit, 0, 255)),
      .force_global = config.is_global != 0,
      .reach = config.local_subnet != 0 ? verbs::Reach::kSubnet : kReaches.at(config.reachability),
  };
  if (config.traffic_class != UCS_ULUNITS_AUTO) {
    wishes.traffic_class = within("IB_TRAFFIC_CLASS", config.traffic_class, 0, 255);
  }
  if (config.gid_index != UCS_ULUNITS_AUTO) {
    wishes.gid_index = within("IB_GID_INDEX", config.gid_index, 0, 255);
  }
  if (config.pkey != UCS_HEXUNITS_AUTO) {
    wishes.pkey = within("IB_PKEY", config.pkey, 1, 0xffff);
  }
  if (config.path_mtu != 0) {
    wishes.mtu = static_cast<ibv_mtu>(config.path_mtu);
  }
  return wishes;
}

}  // namespace belfry::transport
