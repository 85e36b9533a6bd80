// DC's half of flow control.
#include "transport/dc/interface.h"
#include "transport/reliable/messages.h"
#include "ucx/boundary.h"

namespace belfry::transport::dc {
namespace {

template <typename Body>
mlx5::Control control_message(std::byte* at, uint32_t word, const Body& body) {
  mlx5::store(mlx5::start_inline(at, sizeof(body)), body);
  return reliable::message(word, mlx5::inline_segments(sizeof(body)));
}

}  // namespace

void DcInterface::request_grant(Endpoint& ep, mlx5::Control& /*message*/) { post_request(ep, 0); }

// It is sent again when no grant comes, since a grant that fails tells nobody.
void DcInterface::post_request(Endpoint& ep, uint8_t flags) {
  const GrantRequest request{.sender = {own_address_, device_address, 0},
                             .endpoint = mlx5::Be32(slot_of(ep))};
  StagedWqe wqe;
  mlx5::Control control = control_message(wqe.bytes.data() + body_offset,
                                          header::of(header::Kind::kNothing) | header::kRequest, request);
  control.flags = flags;
  post(ep, control, wqe, counters.control);
}

void DcInterface::on_control(const mlx5::Cqe& cqe) {
  const std::byte* data = rx.data_of(cqe);
  const size_t length = cqe.byte_count.get();
  if (header::is(cqe.immediate.get(), header::Kind::kGrant) && length == sizeof(mlx5::Be32)) {
    // If another endpoint has that slot by now, it merely gets one round early.
    if (Endpoint* ep = find_endpoint(mlx5::load<mlx5::Be32>(data).get())) {
      on_grant(*ep);
    }
  } else if (length == sizeof(GrantRequest) && !is_dead()) {
    const auto request = mlx5::load<GrantRequest>(data);
    const auto owe = [&] {
      const OwedGrant grant{.peer = find_peer(request.sender, Direction::kReply),
                            .endpoint = request.endpoint};
      if (!askers_.contains(grant.asker())) {
        owed_grants_.push_back(grant);
        askers_.insert(grant.asker());
      }
    };
    ucx::guarded("cannot answer a DC peer", owe, UCS_LOG_LEVEL_DIAG);
    schedule_grants();
  }
}

void DcInterface::send_owed(Endpoint& ep) {
  &ep == &granter_ ? send_grants() : ReliableInterface::send_owed(ep);
  if (ep.has_duties()) {
    wait(ep);
  }
}

// A grant to a peer that is gone holds its initiator through every retry, so half are kept for the user.
bool DcInterface::may_grant() const {
  if (owed_grants_.empty()) {
    return false;
  }
  const size_t taken = std::ranges::count_if(initiators_, [](const Initiator& initiator) {
    return initiator.carries_grant && (!initiator.is_idle() || initiator.is_stopped);
  });
  return taken < ((can_grow_ ? max_initiators_ : initiators_.size()) + 1) / 2;
}

void DcInterface::schedule_grants() {
  if (!granter_.is_linked() && may_grant()) {
    granter_.owes_control = true;
    schedule(granter_);
  }
  wants_housekeeping_ |= !owed_grants_.empty();
}

void DcInterface::send_grants() {
  while (may_grant() && claim_queue(granter_)) {
    granter_.peer = owed_grants_.front().peer;
    StagedWqe wqe;
    mlx5::Control control = control_message(wqe.bytes.data() + body_offset, header::of(header::Kind::kGrant),
                                            owed_grants_.front().endpoint);
    control.flags = mlx5::kSignalled;
    post(granter_, control, wqe, counters.control);
    askers_.erase(owed_grants_.front().asker());
    owed_grants_.pop_front();
    static_cast<Initiator&>(*granter_.queue).carries_grant = true;
    // With no owner, its failure concerns nobody; and no flush waits for it.
    granter_.queue->trailing_control = granter_.queue->outstanding();
    take_back(*granter_.queue);
  }
  if (granter_.queue != &no_queue_) {
    take_back(*granter_.queue);
  }
  granter_.owes_control = may_grant();
}

}  // namespace belfry::transport::dc
