// The settings, as UCX's parser fills them in. They have stock UCX's names and nesting, so that UCX_IB_SL or
// UCX_RC_TIMEOUT applies to both.
#pragma once

#include "ucx/component.h"
#include "verbs/queue_pair.h"

namespace belfry::transport {

// The bits of UCX_BELFRY_LOG_MASK.
enum class Topic : unsigned { kQp, kCq, kSend, kSendError, kCqe, kAlloc };

struct DomainConfig {
  unsigned log_mask;
  char* report_file;
  char* counters;
  int freeze_on_error;
  int registration_cache;
};

struct IbConfig {
  ucx::abi::InterfaceConfig base;
  size_t segment_size;
  unsigned send_queue_length;
  unsigned send_cq_length;
  unsigned moderation;
  int max_send_buffers;
  unsigned receive_queue_length;
  int max_receive_buffers;
  unsigned max_poll;
  size_t receive_inline;
  unsigned long gid_index;
  unsigned long service_level;
  unsigned long traffic_class;
  unsigned hop_limit;
  unsigned pkey;
  unsigned path_mtu;
  int is_global;
  unsigned reachability;
  int local_subnet;
};

struct ReliableConfig {
  IbConfig ib;
  double timeout;
  unsigned retry_count;
  double rnr_timeout;
  unsigned rnr_retry_count;
  unsigned long max_reads;
  int flow_control;
  unsigned window;
};

struct DcConfig {
  ReliableConfig reliable;
  unsigned initiators;
};

struct UdConfig {
  IbConfig ib;
  double timeout;
  double tick;
  double backoff;
  double async_tick;
  unsigned window;
};

ucx::ConfigTable domain_config_table();
ucx::ConfigTable rc_config_table();
ucx::ConfigTable dc_config_table();
ucx::ConfigTable ud_config_table();

// Each throws std::invalid_argument, naming the setting, for a value that is out of range.
const IbConfig& validated(const IbConfig& config, const verbs::Device& device);
const UdConfig& validated(const UdConfig& config);
const DcConfig& validated(const DcConfig& config);
verbs::RetryPolicy retry_policy(const ReliableConfig& config, const verbs::Device& device,
                                verbs::QpKind kind);
verbs::PortWishes port_wishes(const IbConfig& config);

}  // namespace belfry::transport
