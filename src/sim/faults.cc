#include "sim/faults.h"

#include "sim/context.h"
#include "sim/text.h"

namespace belfry::sim {
namespace {

template <typename Wanted, typename Actual>
bool allows(const std::optional<Wanted>& wanted, const Actual& actual) {
  return !wanted || wanted == actual;
}

bool allows(const ProcessFilter& filter, const Identity* process) {
  if (process == nullptr) {
    return !filter.host && !filter.pid && !filter.rank;
  }
  return allows(filter.host, process->host) && allows(filter.pid, process->pid) &&
         allows(filter.rank, process->rank);
}

bool is_aimed_at(const FaultSpec& spec, const Occasion& occasion) {
  if (spec.kind == FaultKind::kCommand) {
    return spec.code == kAnyCommand ? !occasion.releases : spec.code == occasion.command;
  }
  return occasion.incoming ? spec.incoming : spec.outgoing;
}

}  // namespace

Failure Fault::failure() const {
  const Failure usual = usual_failure(static_cast<mlx5::Syndrome>(spec.code));
  const bool bad_target = spec.kind == FaultKind::kReceiveError && usual.syndrome == kBadTargetKey.syndrome;
  return {usual.syndrome, spec.vendor.value_or(bad_target ? kBadTargetKey.vendor : usual.vendor)};
}

void Fault::record_firing() {
  ++counters.faults_fired;
  if (fired_on_fabric != nullptr) {
    ++*fired_on_fabric;
  }
  if (fired++ == 0 && !spec.quiet) {
    tell_user("fault " + quote(spec.text) + " fired");
  }
}

void Faults::add(const FaultSpec& spec, Time given, std::atomic<uint64_t>* fired_on_fabric) {
  if (allows(spec.self, &self_)) {
    // Faults with the same seed must still strike different packets.
    std::seed_seq seed{spec.seed, spec.seed >> 32, faults_.size()};
    faults_.push_back({spec, given + spec.at, std::minstd_rand(seed), fired_on_fabric});
  }
}

bool Faults::matches(const FaultSpec& spec, const Occasion& occasion) const {
  if (spec.opcodes.any() && !(occasion.opcode && spec.opcodes[static_cast<size_t>(*occasion.opcode)])) {
    return false;
  }
  if (!allows(spec.peer, occasion.peer != nullptr ? &occasion.peer->identity : nullptr)) {
    return false;
  }
  const QueuePair* qp = occasion.qp;
  if (qp == nullptr) {
    return !spec.qp_type && !spec.qpn && allows(spec.device, occasion.device);
  }
  return allows(spec.qp_type, qp->type == QpType::kDct ? QpType::kDci : qp->type) &&
         allows(spec.qpn, qp->qpn) && allows(spec.device, qp->context.device) &&
         allows(spec.port, qp->port % host_.ports_per_device + 1);
}

const Fault* Faults::find_striking(FaultKind kind, const Occasion& occasion) {
  for (Fault& fault : faults_) {
    const FaultSpec& spec = fault.spec;
    if (spec.kind != kind || fault.fired >= spec.count || !is_aimed_at(spec, occasion) ||
        !matches(spec, occasion) || !fault.is_current(Clock::now()) || fault.passed++ < spec.after) {
      continue;
    }
    if (std::bernoulli_distribution(spec.probability)(fault.random)) {
      fault.record_firing();
      return &fault;
    }
  }
  return nullptr;
}

void Faults::count_send(const Occasion& occasion) {
  for (Fault& fault : faults_) {
    const bool waits = fault.spec.kind == FaultKind::kEvent || fault.spec.kind == FaultKind::kPort;
    fault.passed += waits && matches(fault.spec, occasion) ? 1 : 0;
  }
}

Duration Faults::scale(Duration timer, const QueuePair& qp) {
  const Fault* fault = strike(FaultKind::kTimeScale, {.qp = &qp, .peer = qp.requester.route.peer});
  return fault == nullptr ? timer : std::chrono::duration_cast<Duration>(timer * fault->spec.scale);
}

void Faults::report_unfired() const {
  for (const Fault& fault : faults_) {
    const bool is_setting = fault.spec.kind == FaultKind::kTimeScale;
    if (fault.fired == 0 && !fault.spec.quiet && !is_setting && fault.fired_on_fabric == nullptr) {
      tell_user("fault " + quote(fault.spec.text) + " never fired");
    }
  }
}

}  // namespace belfry::sim
