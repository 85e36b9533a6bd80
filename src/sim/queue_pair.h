#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "sim/completion_queue.h"
#include "sim/receive_queue.h"
#include "sim/routing.h"
#include "sim/send_queue.h"

namespace belfry::sim {

struct Context;
class DoorbellPage;

// The sending half of a QP.
struct Requester {
  struct Stop {
    uint16_t index;
    Failure failure;
  };
  enum class Timer { kNone, kRetry, kNotReady };

  Route route;  // of the WQEs in flight
  Address address;
  uint32_t completed_psn = 0;
  uint32_t next_psn = 0;
  uint32_t first_psn = 0;
  uint16_t attempt = 0;
  uint32_t sent_bytes = 0;     // of the next WQE
  uint32_t fetched_bytes = 0;  // of the oldest read
  unsigned reads_in_flight = 0;
  unsigned retries = 0;
  unsigned rnr_retries = 0;
  std::optional<Stop> stop;  // a WQE that fails once those before it have completed
  Timer timer = Timer::kNone;
  Time deadline;
  uint32_t lost_psn = 0;    // the retry timer runs until this has completed
  uint64_t not_before = 0;  // in steps
};

// What a responder knows of one requester.
struct Connection {
  struct OldValue {
    uint32_t psn;
    uint64_t value;
  };

  ProcessId peer = 0;
  uint32_t first_psn = 0;
  uint32_t expected_psn = 0;
  uint32_t received_bytes = 0;
  std::optional<uint16_t> receive;          // the WQE that a send is filling
  std::optional<uint16_t> refused_attempt;  // the rest of it is dropped
  bool established = false;
  std::vector<OldValue> old_values;  // of the last atomics, which must not run twice
  unsigned atomics = 0;
};

struct QueuePair {
  Context& context;
  QpType type;
  uint32_t user_index;
  Use<ProtectionDomain> domain;
  Use<CompletionQueue> send_cq;
  Use<CompletionQueue> receive_cq;
  Use<SharedReceiveQueue> srq;
  RecordWord send_record;
  ReceiveQueue own_receives;
  EventSource events;
  std::unique_ptr<PinnedMemory> memory{};
  SendQueue sends{};
  uint32_t qpn = 0;  // a DCT gets its number in RTR
  ibv_qp_state state = IBV_QPS_RESET;
  uint64_t dc_key = 0;
  uint32_t send_scatter = 0;  // the most bytes that go into a CQE
  uint32_t receive_scatter = 0;
  bool signals_all = false;

  unsigned port = 0;  // among the host's
  uint16_t pkey = 0;
  uint32_t access = 0;

  DoorbellPage* doorbell = nullptr;
  size_t doorbell_position = 0;
  bool scheduled = false;

  Requester requester{};
  Connection connection{};
  std::unordered_map<uint32_t, Connection> dc_connections{};  // by the initiator's number

  std::unique_ptr<ib_uverbs_modify_qp> attributes = std::make_unique<ib_uverbs_modify_qp>();
  Tally live{counters.live_qps};
  static constexpr unsigned users = 0;

  ReceiveQueue& receives() { return srq.get() != nullptr ? srq->queue : own_receives; }
  bool can_receive() const { return state >= IBV_QPS_RTR && state <= IBV_QPS_SQE; }
  bool is_sending() const { return state == IBV_QPS_RTS; }
};

}  // namespace belfry::sim
