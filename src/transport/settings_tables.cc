#include <ucs/config/global_opts.h>

extern "C" {
#include <ucs/debug/log_def.h>
}

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

#include "transport/identity.h"
#include "transport/settings.h"

namespace belfry::transport {
namespace {

const char* topic_names[] = {"qp", "cq", "send", "send-error", "cqe", "alloc", nullptr};
const char* mtu_names[] = {"default", "256", "512", "1024", "2048", "4096", nullptr};  // as enum ibv_mtu
const char* reach_names[] = {"route", "local_subnet", "all", "kernel", nullptr};

// UCX's own refuses a space after a comma.
ucs_config_parser_t topics_parser() {
  ucs_config_parser_t parser = UCS_CONFIG_TYPE_BITMAP(topic_names);
  parser.read = [](const char* text, void* mask, const void* names) noexcept {
    std::array<char, 256> compact{};
    const std::string_view list = text;
    if (list.size() >= compact.size()) {
      return 0;
    }
    std::ranges::remove_copy(list, compact.begin(), ' ');
    return ucs_config_sscanf_bitmap(compact.data(), mask, names);
  };
  return parser;
}

ucs_config_field_t domain_fields[] = {
    {"LOG_MASK", "qp,cq,send,send-error,cqe,alloc",
     "What the log levels from debug up show: QP attributes, CQ arming and empty polls, WQEs and\n"
     "doorbells, the dumps in an error report, CQEs, and buffer allocation.",
     offsetof(DomainConfig, log_mask), topics_parser()},
    {"REPORT_FILE", "", "Append every error report to this file as a line of JSON, whatever the log level.",
     offsetof(DomainConfig, report_file), UCS_CONFIG_TYPE_STRING},
    {"COUNTERS", "",
     "Where each interface appends its counters as a line of JSON when it closes: stderr, or a file.",
     offsetof(DomainConfig, counters), UCS_CONFIG_TYPE_STRING},
    {"FREEZE_ON_ERROR", "n", "Stop the process at its first error CQE, for a debugger. SIGCONT resumes it.",
     offsetof(DomainConfig, freeze_on_error), UCS_CONFIG_TYPE_BOOL},
    {"RCACHE", "y", "Cache memory registrations, on the UCX versions whose UCP does not (before 1.16).",
     offsetof(DomainConfig, registration_cache), UCS_CONFIG_TYPE_BOOL},
    {},
};

ucs_config_field_t ib_fields[] = {
    // UCP may accept a lost connection and tell nobody, which would leave an MPI job hanging.
    {"", is_mpi_rank() ? "ALLOC=huge,thp,mmap,heap;FAILURE=fatal" : "ALLOC=huge,thp,mmap,heap", nullptr,
     offsetof(IbConfig, base), UCS_CONFIG_TYPE_TABLE(ucx::abi::uct_iface_config_table)},
    {"SEG_SIZE", "8256", "Size of the buffers that carry messages. Peers must agree on it.",
     offsetof(IbConfig, segment_size), UCS_CONFIG_TYPE_MEMUNITS},
    {"TX_QUEUE_LEN", "256", "Length of each send queue in 64-byte blocks. A small message takes one.",
     offsetof(IbConfig, send_queue_length), UCS_CONFIG_TYPE_UINT},
    {"TX_CQ_LEN", "3840", "Blocks that all send queues together may have in flight, at least.",
     offsetof(IbConfig, send_cq_length), UCS_CONFIG_TYPE_UINT},
    {"TX_CQ_MODERATION", "128", "Blocks to post before a completion is asked for; at most half the queue.",
     offsetof(IbConfig, moderation), UCS_CONFIG_TYPE_UINT},
    {"TX_MAX_BUFS", "-1", "Most send buffers that the interface allocates; -1 for no limit.",
     offsetof(IbConfig, max_send_buffers), UCS_CONFIG_TYPE_INT},
    {"RX_QUEUE_LEN", "4095",
     "Most receive buffers that are posted. Their number grows to this with the load.",
     offsetof(IbConfig, receive_queue_length), UCS_CONFIG_TYPE_UINT},
    {"RX_MAX_BUFS", "-1", "Most receive buffers, with those that the user keeps; -1 for no limit.",
     offsetof(IbConfig, max_receive_buffers), UCS_CONFIG_TYPE_INT},
    {"RX_MAX_POLL", "64", "Most completions that one progress call takes.", offsetof(IbConfig, max_poll),
     UCS_CONFIG_TYPE_UINT},
    {"RX_INLINE", "64", "Messages up to this size arrive inside their completion: 0, 32 or 64, rounded up.",
     offsetof(IbConfig, receive_inline), UCS_CONFIG_TYPE_MEMUNITS},
    {"GID_INDEX", "auto", "Entry of the port's GID table to send from. auto prefers routable RoCE v2.",
     offsetof(IbConfig, gid_index), UCS_CONFIG_TYPE_ULUNITS},
    {"SL", "auto", "Service level, or on RoCE the priority. auto is 0.", offsetof(IbConfig, service_level),
     UCS_CONFIG_TYPE_ULUNITS},
    {"TRAFFIC_CLASS", "auto",
     "Traffic class of the GRH, or on RoCE v2 the IP header's DSCP and ECN byte.\n"
     "auto is 0, but on RoCE v2 the port's global class, or else 106.",
     offsetof(IbConfig, traffic_class), UCS_CONFIG_TYPE_ULUNITS},
    {"HOP_LIMIT", "255", "Hop limit of the GRH, or on RoCE v2 the time to live.",
     offsetof(IbConfig, hop_limit), UCS_CONFIG_TYPE_UINT},
    {"PKEY", "auto", "Partition key. auto is the port's first with full membership.",
     offsetof(IbConfig, pkey), UCS_CONFIG_TYPE_HEX},
    {"PATH_MTU", "default", "Largest packet payload. The default is the port's MTU.",
     offsetof(IbConfig, path_mtu), UCS_CONFIG_TYPE_ENUM(mtu_names)},
    {"IS_GLOBAL", "n", "Send a GRH on InfiniBand too.", offsetof(IbConfig, is_global), UCS_CONFIG_TYPE_BOOL},
    {"ROCE_REACHABILITY_MODE", "route",
     "Which RoCE v2 addresses a port takes to be reachable: those that it has a route to (kernel means\n"
     "the same), those of its subnet, or all.",
     offsetof(IbConfig, reachability), UCS_CONFIG_TYPE_ENUM(reach_names)},
    {"ROCE_LOCAL_SUBNET", "n", "y is the same as ROCE_REACHABILITY_MODE=local_subnet.",
     offsetof(IbConfig, local_subnet), UCS_CONFIG_TYPE_BOOL},
    {},
};

ucs_config_field_t reliable_fields[] = {
    {"IB_", "", nullptr, offsetof(ReliableConfig, ib), UCS_CONFIG_TYPE_TABLE(ib_fields)},
    {"TIMEOUT", "1.0s", "How long the adapter waits for an acknowledgement before it sends again.",
     offsetof(ReliableConfig, timeout), UCS_CONFIG_TYPE_TIME},
    {"RETRY_COUNT", "7", "How often it sends again before the endpoint fails: 0 to 7.",
     offsetof(ReliableConfig, retry_count), UCS_CONFIG_TYPE_UINT},
    {"RNR_TIMEOUT", "1ms", "How long a sender is told to wait when no receive buffer is posted.",
     offsetof(ReliableConfig, rnr_timeout), UCS_CONFIG_TYPE_TIME},
    {"RNR_RETRY_COUNT", "7", "How often it then sends again: 0 to 6, or 7 for ever.",
     offsetof(ReliableConfig, rnr_retry_count), UCS_CONFIG_TYPE_UINT},
    {"MAX_RD_ATOMIC", "auto",
     "Reads and atomics in flight on a QP. auto is the device's limit, and at most 16 on DC.",
     offsetof(ReliableConfig, max_reads), UCS_CONFIG_TYPE_ULUNITS},
    {"FC_ENABLE", "y", "Hold a sender back until its receiver has taken earlier messages.",
     offsetof(ReliableConfig, flow_control), UCS_CONFIG_TYPE_BOOL},
    {"FC_WND_SIZE", "512", "Messages that an endpoint may be ahead of its receiver.",
     offsetof(ReliableConfig, window), UCS_CONFIG_TYPE_UINT},
    {},
};

ucs_config_field_t rc_fields[] = {
    // As with stock UCX, UCP turns to DC or UD for jobs with more peers than this.
    {"RC_", "MAX_NUM_EPS=256;IB_TX_CQ_LEN=12032", nullptr, 0, UCS_CONFIG_TYPE_TABLE(reliable_fields)},
    {},
};

ucs_config_field_t dc_own_fields[] = {
    {"RC_", "", nullptr, offsetof(DcConfig, reliable), UCS_CONFIG_TYPE_TABLE(reliable_fields)},
    {"NUM_DCI", "32", "Most DC initiators: the peers that can have work in flight at once.",
     offsetof(DcConfig, initiators), UCS_CONFIG_TYPE_UINT},
    {},
};

ucs_config_field_t dc_fields[] = {{"DC_", "", nullptr, 0, UCS_CONFIG_TYPE_TABLE(dc_own_fields)}, {}};

ucs_config_field_t ud_own_fields[] = {
    {"IB_", "TX_QUEUE_LEN=1024;TX_CQ_MODERATION=512", nullptr, offsetof(UdConfig, ib),
     UCS_CONFIG_TYPE_TABLE(ib_fields)},
    {"TIMEOUT", "30s", "How long a peer may leave a message unacknowledged before its endpoint fails.",
     offsetof(UdConfig, timeout), UCS_CONFIG_TYPE_TIME},
    {"TIMER_TICK", "10ms", "How long to wait for an acknowledgement before the first retransmission.",
     offsetof(UdConfig, tick), UCS_CONFIG_TYPE_TIME},
    {"TIMER_BACKOFF", "2.0", "By how much that wait grows with each retransmission.",
     offsetof(UdConfig, backoff), UCS_CONFIG_TYPE_DOUBLE},
    {"ASYNC_TIMER_TICK", "100ms", "How often the async thread acknowledges for an application that computes.",
     offsetof(UdConfig, async_tick), UCS_CONFIG_TYPE_TIME},
    {"MAX_WINDOW", "256", "Most unacknowledged packets of an endpoint.", offsetof(UdConfig, window),
     UCS_CONFIG_TYPE_UINT},
    {},
};

ucs_config_field_t ud_fields[] = {{"UD_", "", nullptr, 0, UCS_CONFIG_TYPE_TABLE(ud_own_fields)}, {}};

}  // namespace

ucx::ConfigTable domain_config_table() { return {"BELFRY_", domain_fields, sizeof(DomainConfig)}; }
ucx::ConfigTable rc_config_table() { return {"RC_BELFRY_", rc_fields, sizeof(ReliableConfig)}; }
ucx::ConfigTable dc_config_table() { return {"DC_BELFRY_", dc_fields, sizeof(DcConfig)}; }
ucx::ConfigTable ud_config_table() { return {"UD_BELFRY_", ud_fields, sizeof(UdConfig)}; }

}  // namespace belfry::transport
