// Writing CQEs and async events, and the error state that flushes a QP.
#pragma once

#include <utility>

#include "sim/adapter.h"

namespace belfry::sim {

inline Completion make_completion(const QueuePair& qp, mlx5::CqeOpcode opcode, uint16_t counter,
                                  mlx5::Opcode wqe_opcode = mlx5::Opcode::kNop) {
  Completion completion;
  completion.cqe.user_index = mlx5::Be32(qp.user_index);
  completion.cqe.wqe_opcode_qpn = mlx5::Be32(static_cast<uint32_t>(wqe_opcode) << 24 | qp.qpn);
  completion.cqe.wqe_counter = mlx5::Be16(counter);
  completion.cqe.opcode_owner = std::to_underlying(opcode) << 4;
  return completion;
}

// Moves `payload` into the CQE. `limit` is the QP's, and it fits.
void scatter_into(Adapter& adapter, const QueuePair& qp, Completion& completion, uint32_t limit,
                  std::span<const std::byte> payload);

void complete(Adapter& adapter, QueuePair& qp, CompletionQueue& cq, const Completion& completion);

// Takes the next receive WQE, of which there is one.
uint16_t take_receive(QueuePair& qp);
Completion make_receive_completion(const QueuePair& qp, uint16_t counter, const Packet& packet);
void complete_receive_with(Adapter& adapter, QueuePair& qp, uint16_t counter, Failure failure);
// Fails the receive WQE that the connection is filling, if there is one.
void abandon_receive(Adapter& adapter, QueuePair& qp, Connection& connection, Failure failure);

// Fails the oldest send WQE, and the QP with it.
void fail_send(Adapter& adapter, QueuePair& qp, Failure failure);
// An RC responder fails with its requester, and says why in an event. A DCT serves many, and lives on.
void fail_responder(Adapter& adapter, QueuePair& qp, mlx5::Syndrome refusal);
void enter_error_state(Adapter& adapter, QueuePair& qp);
bool flush_sends(Adapter& adapter, QueuePair& qp);
bool flush_receives(Adapter& adapter, QueuePair& qp);

void post_event(QueuePair& qp, ibv_event_type type);
void break_cq(Context& context, CompletionQueue& cq);
void fail_users_of_broken_queues(Adapter& adapter);

// Returns whether any were waiting.
bool release_late_completions(Adapter& adapter);
void release_late_completions(Adapter& adapter, const QueuePair& qp);

}  // namespace belfry::sim
