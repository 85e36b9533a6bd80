#include <bit>

#include "sim/completions.h"
#include "sim/datagrams.h"
#include "sim/requester.h"

namespace belfry::sim {
namespace {

using mlx5::Opcode;

enum class Outcome { kSent, kLaneFull, kWaiting };

void count_opcode(Opcode opcode) {
  if (is_send(opcode)) {
    ++counters.send;
  } else if (is_write(opcode)) {
    ++counters.write;
  } else if (opcode == Opcode::kRead) {
    ++counters.read;
  } else if (is_atomic(opcode)) {
    ++(is_masked(opcode) ? counters.masked_atomic : counters.atomic);
  } else if (opcode == Opcode::kNop) {
    ++counters.nop;
  }
}

// Sends the next packet of a QP's next WQE.
class Transmission {
 public:
  Transmission(Adapter& adapter, QueuePair& qp)
      : adapter_(adapter), qp_(qp), requester_(qp.requester), wqe_(qp.sends, qp.sends.next, qp.type) {}

  Outcome run() {
    const bool is_new = qp_.sends.next == qp_.sends.examined;
    const bool is_valid = is_executable();
    if (is_valid && opcode() != Opcode::kNop && requester_.sent_bytes == 0 && (must_wait() || !aim())) {
      return Outcome::kWaiting;
    }
    MaybeFailure failure = is_new ? examine() : std::nullopt;
    if (!failure) {
      failure = is_valid ? measure() : kMalformedWqe;
    }
    if (failure) {
      requester_.stop = {qp_.sends.next, *failure};
      retire(adapter_, qp_, requester_.completed_psn);
      return Outcome::kSent;
    }
    if (opcode() == Opcode::kNop) {
      advance();
      retire(adapter_, qp_, requester_.completed_psn);
      return Outcome::kSent;
    }
    return qp_.type == QpType::kUd ? send_datagram_wqe() : send_request();
  }

 private:
  Opcode opcode() const { return wqe_.control().opcode(); }
  const Port& port() const { return adapter_.host.ports[qp_.port]; }
  Occasion occasion() const { return {.qp = &qp_, .peer = requester_.route.peer, .opcode = opcode()}; }

  bool is_executable() const {
    const mlx5::ControlSegment& control = wqe_.control();
    const Atomics needed = is_masked(opcode()) ? Atomics::kMasked : Atomics::kPlain;
    return wqe_.is_well_formed() && control.index() == qp_.sends.next && control.qpn() == qp_.qpn &&
           mlx5::blocks_for(control.segments()) <= static_cast<uint16_t>(qp_.sends.rung - qp_.sends.next) &&
           (!is_atomic(opcode()) || adapter_.host.atomics >= needed);
  }

  bool must_wait() const {
    if (requester_.reads_in_flight == 0) {
      return false;
    }
    const uint8_t fence = wqe_.control().flags & mlx5::kFenceMask;
    return (fence != 0 && fence != mlx5::kSmallFence) ||
           (fetches(opcode()) && requester_.reads_in_flight >= qp_.attributes->max_rd_atomic);
  }

  // Finds the route. A DC initiator has one connection at a time, and ends it before it makes the next.
  bool aim() {
    if (qp_.type != QpType::kRc) {
      const Address address = address_of(wqe_.address_vector(), wqe_.global_route(), port());
      if (qp_.type == QpType::kDci && address.qpn != requester_.address.qpn) {
        if (qp_.sends.completed != qp_.sends.next) {
          return false;
        }
        requester_.first_psn = requester_.next_psn;
      }
      requester_.address = address;
    } else if (requester_.route.peer != nullptr) {
      return true;
    }
    const Route route = find_route(adapter_.network, port(), requester_.address);
    if (route.peer != requester_.route.peer && requester_.route.peer != nullptr) {
      requester_.route.peer->flush();
    }
    requester_.route = route;
    return true;
  }

  // Once for each WQE, however often it is retried.
  MaybeFailure examine() {
    qp_.sends.examined = qp_.sends.after(qp_.sends.next, qp_.sends.rung);
    ++counters.wqes;
    count_opcode(opcode());
    counters.inline_wqes += opcode() != Opcode::kNop && wqe_.has_inline_data() ? 1 : 0;
    counters.signalled_wqes += (wqe_.control().flags & mlx5::kSignalled) != 0 ? 1 : 0;
    counters.fenced_wqes += (wqe_.control().flags & mlx5::kFenceMask) != 0 ? 1 : 0;
    if (adapter_.faults.empty()) {
      return std::nullopt;
    }
    adapter_.faults.count_send(occasion());
    const Fault* fault = adapter_.faults.strike(FaultKind::kSendError, occasion());
    return fault == nullptr ? MaybeFailure() : fault->failure();
  }

  // Keys are checked, and buffers read, for each packet anew.
  MaybeFailure measure() {
    if (opcode() == Opcode::kNop) {
      return std::nullopt;
    }
    if (fetches(opcode())) {
      const uint64_t capacity = capacity_of(wqe_.data());
      length_ = is_atomic(opcode()) ? wqe_.atomic_size() : capacity;
      return capacity != length_ || length_ > kMaxMessage ? kMessageTooLong : MaybeFailure();
    }
    const MaybeFailure failure = gather_.resolve(wqe_.data(), adapter_.keys, *qp_.domain);
    length_ = gather_.length();
    return !failure && qp_.type == QpType::kUd && length_ > mtu_bytes(port().mtu) ? kMessageTooLong : failure;
  }

  // Inlined, the fields go straight into the lane.
  [[gnu::always_inline]] Packet make_packet(PacketKind kind) const {
    const mlx5::RemoteSegment* remote = wqe_.remote();
    const bool solicited = (wqe_.control().flags & mlx5::kSolicited) != 0;
    return {.address = remote != nullptr ? remote->address.get() : 0,
            .key = qp_.type != QpType::kRc ? wqe_.address_vector().key.get() : 0,
            .destination_qpn = requester_.address.qpn,
            .source_qpn = qp_.qpn,
            .psn = requester_.next_psn,
            .first_psn = requester_.first_psn,
            .offset = requester_.sent_bytes,
            .total = static_cast<uint32_t>(length_),
            .immediate = wqe_.control().immediate,
            .rkey = remote != nullptr ? remote->rkey.get() : 0,
            .size = 0,
            .attempt = requester_.attempt,
            .pkey = qp_.pkey,
            .source_lid = port().roce ? uint16_t{0} : port().lid,
            .kind = kind,
            .opcode = opcode(),
            .flags = static_cast<uint8_t>((solicited ? Packet::kSolicited : 0) |
                                          (qp_.attributes->rnr_retry == 7 ? Packet::kRetriesForever : 0)),
            .detail = requester_.route.mtu,
            .port = requester_.route.port,
            .mtu = qp_.attributes->path_mtu,
            .service_level = received_service_level(port(), requester_.address),
            .lap = 0};
  }

  void advance() {
    qp_.sends.next = qp_.sends.after(qp_.sends.next, qp_.sends.rung);
    requester_.sent_bytes = 0;
    requester_.next_psn += opcode() != Opcode::kNop ? 1 : 0;
    requester_.reads_in_flight += fetches(opcode()) ? 1 : 0;
  }

  Outcome send_datagram_wqe() {
    if (!send_datagram(adapter_, qp_, make_packet(PacketKind::kDatagram), gather_)) {
      return Outcome::kLaneFull;
    }
    advance();
    retire(adapter_, qp_, requester_.next_psn);
    return Outcome::kSent;
  }

  Outcome lose_message() {
    ++counters.packets_lost;
    expect_silence(adapter_, qp_, requester_.next_psn);
    advance();
    return Outcome::kSent;
  }

  Outcome send_request() {
    Peer* peer = requester_.route.peer;
    if (peer == nullptr || !adapter_.is_up(qp_.port)) {
      return lose_message();
    }
    const uint32_t offset = requester_.sent_bytes;
    const uint32_t size = is_atomic(opcode())         ? sizeof(AtomicOperands)
                          : opcode() == Opcode::kRead ? 0
                                                      : std::min<uint64_t>(length_ - offset, kMaxPayload);
    std::byte* payload = peer->lane.reserve(size);
    if (payload == nullptr) {
      return Outcome::kLaneFull;
    }
    if (offset == 0 && adapter_.faults.strike(FaultKind::kLoss, occasion()) != nullptr) {
      return lose_message();
    }
    Packet packet = make_packet(qp_.type == QpType::kRc ? PacketKind::kRcRequest : PacketKind::kDcRequest);
    packet.size = size;
    if (is_atomic(opcode())) {
      *reinterpret_cast<AtomicOperands*>(payload) = wqe_.atomic_operands();
    } else {
      gather_.copy(offset, payload, size);
    }
    peer->publish(packet);

    requester_.sent_bytes += size;
    if (fetches(opcode()) || packet.is_last()) {
      advance();
    }
    return Outcome::kSent;
  }

  Adapter& adapter_;
  QueuePair& qp_;
  Requester& requester_;
  uint64_t length_ = 0;
  SendWqe wqe_;
  GatherList gather_;
};

bool has_wqe_to_send(const QueuePair& qp) {
  const Requester& requester = qp.requester;
  return qp.is_sending() && qp.sends.next != qp.sends.rung &&
         requester.timer != Requester::Timer::kNotReady &&
         !(requester.stop && requester.stop->index == qp.sends.next);
}

}  // namespace

Turn transmit(Adapter& adapter, QueuePair& qp, unsigned most_packets) {
  if (!qp.is_sending()) {
    return {.worked = flush_sends(adapter, qp), .has_more = false};
  }
  if (adapter.chaos.one_in(2)) {
    most_packets = 1;
  }
  unsigned sent = 0;
  Outcome outcome = Outcome::kSent;
  while (outcome == Outcome::kSent && sent < most_packets && has_wqe_to_send(qp)) {
    outcome = Transmission(adapter, qp).run();
    sent += outcome == Outcome::kSent ? 1 : 0;
  }
  if (sent > 0 && qp.requester.route.peer != nullptr) {
    qp.requester.route.peer->flush();
  }
  return {.worked = sent > 0, .has_more = outcome != Outcome::kWaiting && has_wqe_to_send(qp)};
}

}  // namespace belfry::sim
