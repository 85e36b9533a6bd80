#include "sim/qp_transitions.h"

#include <array>

namespace belfry::sim {
namespace {

struct Transition {
  QpType type;
  ibv_qp_state from;
  ibv_qp_state to;
  uint32_t required;
  uint32_t optional;
};

constexpr uint32_t kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr uint32_t kRetries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
constexpr uint32_t kSending = kRetries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr uint32_t kTarget = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER;
constexpr uint32_t kRcLive =
    IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH | IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE;
constexpr uint32_t kUdLive = IBV_QP_CUR_STATE | IBV_QP_QKEY;

using enum QpType;

// mlx5_ib has no command that leads to SQD.
constexpr auto kTransitions = std::to_array<Transition>({
    {kRc, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_ACCESS_FLAGS, 0},
    {kRc, IBV_QPS_INIT, IBV_QPS_INIT, 0, kPlace | IBV_QP_ACCESS_FLAGS},
    {kRc, IBV_QPS_INIT, IBV_QPS_RTR, kTarget | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC,
     IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {kRc, IBV_QPS_RTR, IBV_QPS_RTS, kSending, kRcLive | IBV_QP_CUR_STATE},
    {kRc, IBV_QPS_RTS, IBV_QPS_RTS, 0, kRcLive | IBV_QP_CUR_STATE},

    {kUd, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_QKEY, 0},
    {kUd, IBV_QPS_INIT, IBV_QPS_INIT, 0, kPlace | IBV_QP_QKEY},
    {kUd, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {kUd, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, kUdLive},
    {kUd, IBV_QPS_RTS, IBV_QPS_RTS, 0, kUdLive},
    {kUd, IBV_QPS_SQE, IBV_QPS_RTS, 0, kUdLive},

    {kDci, IBV_QPS_RESET, IBV_QPS_INIT, kPlace, 0},
    {kDci, IBV_QPS_INIT, IBV_QPS_INIT, 0, kPlace},
    {kDci, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV},
    {kDci, IBV_QPS_RTR, IBV_QPS_RTS, kSending, IBV_QP_MIN_RNR_TIMER},
    {kDci, IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_MIN_RNR_TIMER},

    {kDct, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_ACCESS_FLAGS, 0},
    {kDct, IBV_QPS_INIT, IBV_QPS_RTR, kTarget, 0},
});

}  // namespace

bool is_legal_transition(QpType type, ibv_qp_state from, ibv_qp_state to, uint32_t mask) {
  if ((type == kDci || type == kDct) && (mask & IBV_QP_STATE) == 0) {
    return false;
  }
  mask &= ~IBV_QP_STATE;
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) {
    return type != kDct && mask == 0 && (from != IBV_QPS_RESET || to == IBV_QPS_RESET);
  }
  for (const Transition& known : kTransitions) {
    if (known.type == type && known.from == from && known.to == to) {
      return (mask & known.required) == known.required && (mask & ~(known.required | known.optional)) == 0;
    }
  }
  return false;
}

}  // namespace belfry::sim
