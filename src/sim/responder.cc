#include "sim/responder.h"

#include <algorithm>
#include <utility>

#include "sim/completions.h"

namespace belfry::sim {
namespace {

using mlx5::Opcode;
using mlx5::Syndrome;

constexpr unsigned kChaosRnrOneIn = 64;
constexpr uint8_t kShortestRnrTimer = 1;

template <typename T>
T apply_atomic(std::byte* memory, Opcode opcode, const AtomicOperands& operands) {
  const auto operand = static_cast<T>(operands.swap_or_add);
  const auto mask = static_cast<T>(operands.swap_mask_or_boundary);
  const auto change = [&](T old) -> T {
    if (opcode == Opcode::kFetchAdd || opcode == Opcode::kMaskedFetchAdd) {
      return ((old & ~mask) + (operand & ~mask)) ^ ((old ^ operand) & mask);
    }
    return ((old ^ operands.compare) & operands.compare_mask) == 0 ? (old & ~mask) | (operand & mask) : old;
  };
  // Other processes may share this memory, and each has its own share of the adapter.
  const std::atomic_ref target(*reinterpret_cast<T*>(memory));
  T old = target.load();
  while (!target.compare_exchange_weak(old, change(old))) {
  }
  return old;
}

Connection& connection_for(Adapter& adapter, QueuePair& qp, const Peer& peer, const Packet& request) {
  if (qp.type == QpType::kRc) {
    return qp.connection;
  }
  Connection& connection = qp.dc_connections[request.source_qpn];
  if (connection.peer != peer.id || connection.first_psn != request.first_psn) {
    abandon_receive(adapter, qp, connection, kAborted);
    connection.peer = peer.id;
    connection.first_psn = connection.expected_psn = request.first_psn;
    connection.received_bytes = 0;
    connection.refused_attempt.reset();
  }
  return connection;
}

bool mtus_disagree(const QueuePair& qp, const Packet& request) {
  const unsigned own = qp.attributes->path_mtu;
  const bool differ = qp.type == QpType::kRc ? request.mtu != own : request.mtu > own;
  return differ && request.total > mtu_bytes(std::min<unsigned>(request.mtu, own));
}

bool arrives(Adapter& adapter, const QueuePair& qp, const Peer& peer, const Packet& request) {
  const bool is_addressed = request.kind == PacketKind::kRcRequest
                                ? qp.type == QpType::kRc
                                : qp.type == QpType::kDct && request.key == qp.dc_key;
  if (!is_addressed || !qp.can_receive() || qp.port != request.port || !pkeys_match(qp.pkey, request.pkey)) {
    return false;
  }
  // A request's `detail` is the smaller MTU of the two ports.
  const bool oversized = request.mtu > request.detail && request.total > mtu_bytes(request.detail);
  const Occasion occasion{.qp = &qp, .peer = &peer, .opcode = request.opcode, .incoming = true};
  const bool lost = !adapter.is_up(qp.port) || (oversized && !mtus_disagree(qp, request)) ||
                    (request.offset == 0 && adapter.faults.strike(FaultKind::kLoss, occasion) != nullptr);
  counters.packets_lost += lost ? 1 : 0;
  return !lost;
}

// Handles one packet that has reached its QP.
class Response {
 public:
  Response(Adapter& adapter, Answers& answers, QueuePair& qp, const Packet& request,
           std::span<const std::byte> payload)
      : adapter_(adapter),
        answers_(answers),
        qp_(qp),
        connection_(connection_for(adapter, qp, answers.peer(), request)),
        request_(request),
        payload_(payload) {}

  void run() {
    if (precedes(request_.psn, connection_.expected_psn)) {
      answer_again();
    } else if (connection_.refused_attempt == request_.attempt) {
      return;
    } else if (request_.psn != connection_.expected_psn) {
      Packet expected = request_;
      expected.psn = connection_.expected_psn;
      connection_.refused_attempt = request_.attempt;
      answers_.send(expected, PacketKind::kOutOfSequence);
    } else if (request_.offset == 0 || request_.offset == connection_.received_bytes) {
      execute();
    }
  }

 private:
  void execute() {
    connection_.refused_attempt.reset();
    if (qp_.type == QpType::kRc && !std::exchange(connection_.established, true) &&
        qp_.state == IBV_QPS_RTR) {
      post_event(qp_, IBV_EVENT_COMM_EST);
    }
    const Opcode opcode = request_.opcode;
    // No key here can be invalidated.
    if (mtus_disagree(qp_, request_) || opcode == Opcode::kSendInvalidate) {
      refuse(Syndrome::kRemoteInvalidRequest);
    } else if (is_send(opcode)) {
      receive_send();
    } else if (is_write(opcode)) {
      receive_write();
    } else if (opcode == Opcode::kRead) {
      if (authorize(IBV_ACCESS_REMOTE_READ)) {
        ++connection_.expected_psn;
        answers_.send(request_, PacketKind::kData);
      }
    } else {
      receive_atomic();
    }
  }

  void answer_again() {
    const auto& values = connection_.old_values;
    const auto is_its = [this](const Connection::OldValue& old) { return old.psn == request_.psn; };
    if (request_.opcode == Opcode::kRead) {
      answers_.send(request_, PacketKind::kData);
    } else if (!is_atomic(request_.opcode)) {
      if (request_.is_last()) {
        answers_.acknowledge(request_);
      }
    } else if (const auto old = std::ranges::find_if(values, is_its); old != values.end()) {
      answers_.send_old_value(request_, old->value);
    } else {
      refuse(Syndrome::kRemoteInvalidRequest);
    }
  }

  void send_refusal(Syndrome syndrome) {
    connection_.refused_attempt = request_.attempt;
    answers_.send(request_, PacketKind::kRefusal, std::to_underlying(syndrome));
  }

  void refuse(Syndrome syndrome) {
    send_refusal(syndrome);
    fail_responder(adapter_, qp_, syndrome);
  }

  // The CQE says why, so there is no event.
  void fail_receive(Failure failure) {
    abandon_receive(adapter_, qp_, connection_, failure);
    send_refusal(failure.syndrome == Syndrome::kLocalLength ? Syndrome::kRemoteInvalidRequest
                                                            : Syndrome::kRemoteOperation);
    if (qp_.type == QpType::kRc) {
      enter_error_state(adapter_, qp_);
    }
  }

  // A request for no bytes needs no key.
  bool authorize(uint32_t access) {
    if ((qp_.access & access) == 0) {
      refuse(Syndrome::kRemoteInvalidRequest);
      return false;
    }
    memory_ = adapter_.keys.translate(request_.rkey, *qp_.domain, access, request_.address, request_.total);
    if (memory_ == nullptr && request_.total != 0) {
      refuse(Syndrome::kRemoteAccess);
      return false;
    }
    return true;
  }

  // The connection's receive WQE. Without one, the requester has been told why.
  std::optional<uint16_t> claim_receive() {
    while (!connection_.receive) {
      const bool spurious =
          (request_.flags & Packet::kRetriesForever) != 0 && adapter_.chaos.one_in(kChaosRnrOneIn);
      if (spurious || qp_.receives().available() == 0) {
        connection_.refused_attempt = request_.attempt;
        answers_.send(request_, PacketKind::kNotReady,
                      spurious ? kShortestRnrTimer : qp_.attributes->min_rnr_timer);
        return std::nullopt;
      }
      connection_.receive = take_receive(qp_);
      const Fault* fault = adapter_.faults.strike(
          FaultKind::kReceiveError, {.qp = &qp_, .peer = &answers_.peer(), .opcode = request_.opcode});
      if (fault != nullptr && fault->failure().syndrome != Syndrome::kRemoteAborted) {
        fail_receive(fault->failure());
        return std::nullopt;
      }
      if (fault != nullptr) {
        abandon_receive(adapter_, qp_, connection_, fault->failure());
      }
    }
    return connection_.receive;
  }

  void receive_send() {
    const auto counter = claim_receive();
    if (!counter) {
      return;
    }
    const ReceiveQueue& queue = qp_.receives();
    const auto list = queue.scatter_list(*counter);
    const bool into_cqe = request_.total != 0 && request_.total <= qp_.receive_scatter;
    if (capacity_of(list) < request_.total) {
      fail_receive(kTargetTooShort);
    } else if (const MaybeFailure failure =
                   into_cqe ? std::nullopt
                            : adapter_.keys.scatter(list, queue.domain(), request_.offset, payload_)) {
      fail_receive(*failure);
    } else {
      finish_packet(into_cqe);
    }
  }

  void receive_write() {
    const bool needs_receive = request_.opcode == Opcode::kWriteImmediate && request_.is_last();
    if (authorize(IBV_ACCESS_REMOTE_WRITE) && (!needs_receive || claim_receive())) {
      if (!payload_.empty()) {
        place(memory_ + request_.offset, payload_);
      }
      finish_packet(false);
    }
  }

  void finish_packet(bool into_cqe) {
    connection_.received_bytes = request_.is_last() ? 0 : request_.offset + request_.size;
    if (!request_.is_last()) {
      return;
    }
    ++connection_.expected_psn;
    answers_.acknowledge(request_);
    if (const auto counter = std::exchange(connection_.receive, std::nullopt)) {
      Completion completion = make_receive_completion(qp_, *counter, request_);
      if (into_cqe) {
        scatter_into(adapter_, qp_, completion, qp_.receive_scatter, payload_);
      }
      complete(adapter_, qp_, *qp_.receive_cq, completion);
    }
  }

  void receive_atomic() {
    const Atomics needed = is_masked(request_.opcode) ? Atomics::kMasked : Atomics::kPlain;
    if (adapter_.host.atomics < needed || request_.address % request_.total != 0) {
      refuse(Syndrome::kRemoteInvalidRequest);
      return;
    }
    if (!authorize(IBV_ACCESS_REMOTE_ATOMIC)) {
      return;
    }
    connection_.old_values.resize(kMaxReadsInFlight, {request_.psn - 1, 0});
    const auto& operands = *reinterpret_cast<const AtomicOperands*>(payload_.data());
    const uint64_t old = request_.total == sizeof(uint32_t)
                             ? apply_atomic<uint32_t>(memory_, request_.opcode, operands)
                             : apply_atomic<uint64_t>(memory_, request_.opcode, operands);
    connection_.old_values[connection_.atomics++ % kMaxReadsInFlight] = {request_.psn, old};
    ++connection_.expected_psn;
    answers_.send_old_value(request_, old);
  }

  Adapter& adapter_;
  Answers& answers_;
  QueuePair& qp_;
  Connection& connection_;
  const Packet& request_;
  std::span<const std::byte> payload_;
  std::byte* memory_ = nullptr;
};

}  // namespace

void receive_request(Adapter& adapter, Answers& answers, const Packet& request,
                     std::span<const std::byte> payload) {
  QueuePair* qp = adapter.network.find_qp(request.destination_qpn);
  if (qp != nullptr && arrives(adapter, *qp, answers.peer(), request)) {
    Response(adapter, answers, *qp, request, payload).run();
  } else {
    answers.send(request, PacketKind::kSilence);
  }
}

void drop_dc_connections(Adapter& adapter, QueuePair& qp, ProcessId peer) {
  for (auto& [initiator, connection] : qp.dc_connections) {
    if (connection.peer == peer) {
      abandon_receive(adapter, qp, connection, kAborted);
    }
  }
  std::erase_if(qp.dc_connections, [peer](const auto& entry) { return entry.second.peer == peer; });
}

}  // namespace belfry::sim
