#include "sim/answers.h"

#include <algorithm>

#include "sim/completions.h"

namespace belfry::sim {
namespace {

Packet answer_to(const Packet& request, PacketKind kind, uint8_t detail = 0) {
  Packet answer = request;
  answer.destination_qpn = request.source_qpn;
  answer.source_qpn = request.destination_qpn;
  answer.kind = kind;
  answer.detail = detail;
  answer.offset = 0;
  answer.size = 0;
  return answer;
}

// An RC responder answers along its own path, which may lead elsewhere than the request came from.
bool is_lost(Adapter& adapter, const Peer& peer, const Packet& answer) {
  QueuePair* qp = adapter.network.find_qp(answer.source_qpn);
  if (qp == nullptr) {
    return false;
  }
  Requester& own = qp->requester;
  if (qp->type == QpType::kRc && qp->can_receive()) {
    if (own.route.peer == nullptr) {
      own.route = find_route(adapter.network, adapter.host.ports[qp->port], own.address);
    }
    if (own.route.peer != &peer || own.address.qpn != answer.destination_qpn) {
      return true;
    }
  }
  return adapter.faults.strike(FaultKind::kLoss, {.qp = qp, .peer = &peer, .opcode = answer.opcode}) !=
         nullptr;
}

// The memory is read only now, so a later write may have changed it, and its key may be gone.
void fill_with_memory(Adapter& adapter, Packet& packet, std::byte* payload) {
  QueuePair* qp = adapter.network.find_qp(packet.source_qpn);
  const std::byte* source = qp == nullptr
                                ? nullptr
                                : adapter.keys.translate(packet.rkey, *qp->domain, IBV_ACCESS_REMOTE_READ,
                                                         packet.address + packet.offset, packet.size);
  if (source != nullptr) {
    copy_to_lane(payload, source, packet.size);
    return;
  }
  packet.kind = qp == nullptr ? PacketKind::kSilence : PacketKind::kRefusal;
  packet.detail = static_cast<uint8_t>(mlx5::Syndrome::kRemoteAccess);
  packet.size = 0;
  // Since it took the request, the QP may have failed or been given another peer.
  if (qp != nullptr && qp->can_receive() && qp->requester.address.qpn == packet.destination_qpn) {
    fail_responder(adapter, *qp, mlx5::Syndrome::kRemoteAccess);
  }
}

// Sends as much as fits, and returns whether that was all.
bool send_answer(Adapter& adapter, Peer& peer, Answer& answer) {
  Packet& packet = answer.packet;
  for (;; packet.offset += packet.size) {
    packet.size = packet.kind == PacketKind::kData ? std::min(packet.total - packet.offset, kMaxPayload) : 0;
    std::byte* payload = answer.due <= adapter.steps ? peer.lane.reserve(packet.size) : nullptr;
    if (payload == nullptr) {
      return false;
    }
    if (packet.size != 0 && packet.opcode == mlx5::Opcode::kRead) {
      fill_with_memory(adapter, packet, payload);
    } else if (packet.size != 0) {
      const mlx5::Be64 value(answer.old_value << (64 - 8 * packet.size));
      std::memcpy(payload, &value, packet.size);
    }
    peer.publish(packet);
    if (packet.kind != PacketKind::kData || packet.is_last()) {
      return true;
    }
  }
}

}  // namespace

void Answers::enqueue(Answer answer) {
  if (!peer_.lane) {
    return;
  }
  if (answer.packet.kind != PacketKind::kSilence && is_lost(adapter_, peer_, answer.packet)) {
    ++counters.packets_lost;
    answer.packet.kind = PacketKind::kSilence;
  }
  answer.due = adapter_.steps + adapter_.chaos.delay();
  if (peer_.answers.empty()) {
    if (send_answer(adapter_, peer_, answer)) {
      return;
    }
    adapter_.owed_answers.push_back(&peer_);
  }
  peer_.answers.push_back(answer);
}

void Answers::flush_ack() {
  if (ack_) {
    enqueue({*ack_});
    ack_.reset();
  }
}

void Answers::acknowledge(const Packet& request) {
  if (ack_ && (ack_->destination_qpn != request.source_qpn || ack_->attempt != request.attempt)) {
    flush_ack();
  }
  ack_ = answer_to(request, PacketKind::kAck);
}

void Answers::send(const Packet& request, PacketKind kind, uint8_t detail) {
  flush_ack();
  enqueue({answer_to(request, kind, detail)});
}

void Answers::send_old_value(const Packet& request, uint64_t value) {
  flush_ack();
  enqueue({answer_to(request, PacketKind::kData), value});
}

void Answers::finish() {
  flush_ack();
  peer_.flush();  // it may also be waiting for the room that we have made
}

bool send_owed_answers(Adapter& adapter) {
  const uint64_t sent_before = counters.packets_sent;
  bool held_back = false;
  std::erase_if(adapter.owed_answers, [&](Peer* peer) {
    std::deque<Answer>& answers = peer->answers;
    const uint64_t sent = counters.packets_sent;
    while (!answers.empty() && send_answer(adapter, *peer, answers.front())) {
      answers.pop_front();
    }
    if (counters.packets_sent != sent) {
      peer->flush();
    }
    held_back |= !answers.empty() && answers.front().due > adapter.steps;
    return answers.empty();
  });
  return held_back || counters.packets_sent != sent_before;
}

}  // namespace belfry::sim
