#include "sim/incidents.h"

#include "sim/completions.h"

namespace belfry::sim {
namespace {

// Calls `visit` with the device and number of each port that the fault is aimed at.
template <typename Visit>
void for_each_port(const Host& host, const FaultSpec& spec, Visit visit) {
  for (unsigned device = 0; device < host.devices; ++device) {
    for (unsigned number = 1; number <= host.ports_per_device; ++number) {
      if (spec.device.value_or(device) == device && spec.port.value_or(number) == number) {
        visit(device, number);
      }
    }
  }
}

bool post_port_event(const Adapter& adapter, unsigned device, unsigned number, int type) {
  bool posted = false;
  for (Context* context : adapter.contexts) {
    if (context->device == device && !context->dead) {
      EventSource port{number};
      context->async_events.post(port, type);
      posted = true;
    }
  }
  return posted;
}

void set_port(Adapter& adapter, unsigned device, unsigned number, ibv_port_state state) {
  if (std::exchange(adapter.port_states[adapter.host.port_index(device, number)], state) != state) {
    post_port_event(adapter, device, number,
                    state == IBV_PORT_ACTIVE ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
  }
}

void set_ports(Adapter& adapter, const FaultSpec& spec, ibv_port_state state) {
  for_each_port(adapter.host, spec,
                [&](unsigned device, unsigned number) { set_port(adapter, device, number, state); });
}

// A dead device writes nothing more, not even flushes.
bool kill_device(Adapter& adapter, const FaultSpec& spec) {
  bool killed = false;
  for (Context* context : adapter.contexts) {
    if (!context->dead && spec.device.value_or(context->device) == context->device) {
      context->dead = killed = true;
      for (const auto& [handle, qp] : context->qps) {
        enter_error_state(adapter, *qp);
      }
      EventSource device;
      context->async_events.post(device, IBV_EVENT_DEVICE_FATAL);
    }
  }
  return killed;
}

bool is_of_srq(ibv_event_type type) {
  return type == IBV_EVENT_SRQ_ERR || type == IBV_EVENT_SRQ_LIMIT_REACHED;
}

bool can_have(const QueuePair& qp, ibv_event_type type) {
  return is_of_srq(type) ? qp.srq.get() != nullptr : type == IBV_EVENT_CQ_ERR || qp.type != QpType::kDct;
}

// The oldest QP that works and matches.
QueuePair* find_victim(Adapter& adapter, const FaultSpec& spec, ibv_event_type type) {
  FaultSpec aim = spec;
  aim.opcodes.reset();  // they chose which WQEs to wait for
  QueuePair* victim = nullptr;
  adapter.for_each_qp([&](QueuePair& qp) {
    const bool works = qp.can_receive() || (spec.qpn && !qp.context.dead);
    if (victim == nullptr && works && can_have(qp, type)) {
      const Peer* peer = qp.type == QpType::kRc ? adapter.network.owner_of(qp.requester.address.qpn)
                                                : qp.requester.route.peer;
      victim = adapter.faults.matches(aim, {.qp = &qp, .peer = peer}) ? &qp : nullptr;
    }
  });
  return victim;
}

bool raise_queue_event(Adapter& adapter, const FaultSpec& spec, ibv_event_type type) {
  QueuePair* qp = find_victim(adapter, spec, type);
  if (qp == nullptr) {
    return false;
  }
  if (is_of_srq(type)) {
    qp->context.async_events.post(qp->srq->events, type);
    qp->srq->broken |= type == IBV_EVENT_SRQ_ERR;
  } else if (type == IBV_EVENT_CQ_ERR) {
    break_cq(qp->context, qp->type == QpType::kDct ? *qp->receive_cq : *qp->send_cq);
  } else {
    post_event(*qp, type);
  }
  if (type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR || type == IBV_EVENT_QP_ACCESS_ERR) {
    enter_error_state(adapter, *qp);
  }
  fail_users_of_broken_queues(adapter);
  return true;
}

// False while there is nothing for it to happen to.
bool raise_event(Adapter& adapter, const FaultSpec& spec) {
  switch (const auto type = static_cast<ibv_event_type>(spec.code)) {
    case IBV_EVENT_DEVICE_FATAL:
      return kill_device(adapter, spec);
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
    case IBV_EVENT_GID_CHANGE: {
      bool posted = false;
      for_each_port(adapter.host, spec, [&](unsigned device, unsigned number) {
        posted |= post_port_event(adapter, device, number, type);
      });
      return posted;
    }
    default:
      return raise_queue_event(adapter, spec, type);
  }
}

bool run_port_change(Adapter& adapter, Fault& fault, Time now) {
  const bool downs = fault.spec.code == IBV_PORT_DOWN;
  // Also when the process slept through all of it: the events are still owed.
  if (fault.fired == 0 && now >= fault.start && fault.passed >= fault.spec.after) {
    fault.start = fault.spec.after != 0 ? now : fault.start;
    fault.record_firing();
    set_ports(adapter, fault.spec, downs ? IBV_PORT_DOWN : IBV_PORT_ACTIVE);
    return true;
  }
  if (fault.fired != 0 && !fault.is_current(now) && !std::exchange(fault.undone, true)) {
    set_ports(adapter, fault.spec, downs ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
    return true;
  }
  return false;
}

void add_fault(Adapter& adapter, const FaultSpec& spec, Time given, std::atomic<uint64_t>* fired_on_fabric) {
  if (spec.kind != FaultKind::kClear) {
    adapter.faults.add(spec, given, fired_on_fabric);
    run_incidents(adapter);
    return;
  }
  adapter.faults.all().clear();
  for_each_port(adapter.host, {}, [&](unsigned device, unsigned number) {
    set_port(adapter, device, number, adapter.host.ports[adapter.host.port_index(device, number)].state);
  });
}

bool is_network_state(FaultKind kind) {
  return kind == FaultKind::kPort || kind == FaultKind::kLoss || kind == FaultKind::kDuplicate ||
         kind == FaultKind::kReorder || kind == FaultKind::kTimeScale;
}

}  // namespace

void add_faults(Adapter& adapter, const std::vector<FaultSpec>& specs) {
  for (const FaultSpec& spec : specs) {
    add_fault(adapter, spec, Clock::now(), nullptr);
  }
}

bool take_fabric_faults(Adapter& adapter, bool joining) {
  Directory& directory = adapter.fabric.directory();
  std::atomic<uint32_t>& taken = adapter.network.entry().faults_taken;
  const uint32_t given = directory.faults_given;
  if (taken == given) {
    return false;
  }
  // What came before the last "clear" may have been overwritten.
  const uint32_t first = directory.first_fault;
  if (taken < first && !joining) {
    add_fault(adapter, {}, {}, nullptr);
  }
  for (uint32_t number = std::max<uint32_t>(taken, first); number < given; ++number) {
    FaultEntry& entry = directory.fault(number);
    for (const FaultSpec& spec : parse_faults(entry.text.data())) {
      const bool is_over = spec.lasts && Clock::now() >= entry.given + spec.at + *spec.lasts;
      if (!joining || (is_network_state(spec.kind) && !is_over)) {
        add_fault(adapter, spec, entry.given, &entry.fired);
      }
    }
  }
  taken = given;
  return true;
}

bool run_incidents(Adapter& adapter) {
  bool worked = false;
  for (Fault& fault : adapter.faults.all()) {
    if (fault.spec.kind == FaultKind::kPort) {
      worked |= run_port_change(adapter, fault, Clock::now());
    } else if (fault.spec.kind == FaultKind::kEvent && fault.fired < fault.spec.count &&
               fault.is_due(Clock::now()) && raise_event(adapter, fault.spec)) {
      fault.record_firing();
      fault.passed = 0;
      worked = true;
    }
  }
  return worked;
}

}  // namespace belfry::sim
