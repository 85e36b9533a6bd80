// The transport's queues and ports in the decoders' terms.
#pragma once

#include "diag/wqe_decoder.h"
#include "transport/base/send_queue.h"

namespace belfry::transport {

inline diag::QpType sending_type(verbs::QpKind kind) {
  return kind == verbs::QpKind::kRc   ? diag::QpType::kRc
         : kind == verbs::QpKind::kUd ? diag::QpType::kUd
                                      : diag::QpType::kDci;
}

inline diag::Link link_of(const verbs::Port& port) {
  return port.is_roce() ? diag::Link::kRoce : diag::Link::kInfiniBand;
}

inline diag::SendRing readable_ring(const SendQueue& queue, const verbs::Port& port) {
  return {.bytes = queue.ring.memory(), .qp_type = sending_type(queue.qp->kind()), .link = link_of(port)};
}

}  // namespace belfry::transport
