#include "sim/adapter.h"

#include "sim/answers.h"
#include "sim/completions.h"
#include "sim/datagrams.h"
#include "sim/incidents.h"
#include "sim/requester.h"
#include "sim/responder.h"

namespace belfry::sim {
namespace {

using namespace std::chrono_literals;

constexpr auto kRollCallPeriod = 10ms;
constexpr auto kReplayedStep = 20us;
constexpr unsigned kPacketsPerTurn = 32;

// The doorbell holds a CQ's number and repeats its record; anything else arms nothing. It may have
// overwritten those of other CQs, so all records are read.
void arm_cqs(const Context& context, uint64_t doorbell) {
  const uint32_t handle = static_cast<uint32_t>(doorbell) - kFirstCqn;
  const CompletionQueue* named = context.cqs.find(handle);
  if (named != nullptr ? named->arm_request() == doorbell >> 32 : context.cqs.was_issued(handle)) {
    for (CompletionQueue* cq : context.armable) {
      cq->read_arm_record();
    }
  }
}

}  // namespace

Adapter::Adapter(const Settings& settings, Fabric& fabric, Lock& lock)
    : settings(settings),
      host(settings.host),
      fabric(fabric),
      network(fabric, host),
      keys(network.entry().id % kMaxProcesses),
      faults(host, network.identity()),
      chaos(settings.chaos),
      strict(settings.strict ? std::make_unique<Strict>(*this, lock) : nullptr),
      spare_pages_(lock, keys) {
  for (size_t port = 0; port < host.ports.size(); ++port) {
    port_states[port] = host.ports[port].state;
  }
  add_faults(*this, settings.faults);
  take_fabric_faults(*this, true);
}

// A seed replays only if the timers count steps too.
Time Adapter::now() const {
  return chaos && settings.manual ? started_ + static_cast<int64_t>(steps) * kReplayedStep : Clock::now();
}

std::optional<Time> Adapter::next_deadline() const {
  return timers_.empty() ? std::nullopt : std::optional(timers_.begin()->first);
}

bool Adapter::step(bool thorough) {
  ++steps;
  bool worked = poll_doorbells(thorough);
  worked |= !owed_answers.empty() && send_owed_answers(*this);
  worked |= !scheduled_.empty() && run_send_queues();
  worked |= receive_packets();
  worked |= !timers_.empty() && run_timers();
  if (chaos || !faults.empty() || !flushing_receives.empty() || !late_datagrams.empty() || cq_overran) {
    worked |= run_rare_work();
  }
  spare_pages_.take_back();
  return worked;
}

bool Adapter::poll_doorbells(bool thorough) {
  if (strict) {
    strict->audit();
  }
  bool armed = false;
  for (const Context* context : contexts) {
    for (const auto& page : context->doorbells) {
      if (!settings.strict && page->needs_poll()) {
        page->poll(network, thorough, rung_);
      }
    }
    if (const uint64_t doorbell = context->armable.empty() ? 0 : context->arm_page->take_arm_doorbell()) {
      arm_cqs(*context, doorbell);
      armed = true;
    }
  }
  const bool rang = !rung_.empty();
  for (QueuePair* qp : rung_) {
    ring(*qp);
  }
  rung_.clear();
  return rang || armed;
}

void Adapter::ring(QueuePair& qp) {
  if (qp.state >= IBV_QPS_RTS) {
    if (chaos && !qp.scheduled) {
      qp.requester.not_before = steps + chaos.delay();
    }
    qp.sends.rung = qp.send_record.load();
    schedule(qp);
  }
}

void Adapter::schedule(QueuePair& qp) {
  if (!qp.scheduled) {
    scheduled_.push_back(&qp);
    qp.scheduled = true;
  }
}

bool Adapter::run_send_queues() {
  bool worked = false;
  running_.swap(scheduled_);
  auto served = running_.begin();
  for (QueuePair* qp : running_) {
    const Turn turn =
        qp->requester.not_before > steps ? Turn{true, true} : transmit(*this, *qp, kPacketsPerTurn);
    worked |= turn.worked;
    qp->scheduled = turn.has_more;
    if (turn.has_more && turn.worked) {
      *served++ = qp;
    } else if (turn.has_more) {
      scheduled_.push_back(qp);
    }
  }
  // Those that found a lane full go first next time.
  scheduled_.insert(scheduled_.end(), running_.begin(), served);
  running_.clear();
  return worked;
}

bool Adapter::receive_packets() {
  bool worked = false;
  for (Network::Source& source : network.sources()) {
    if (source.lane.peek() == nullptr) {
      continue;
    }
    Answers answers(*this, *source.peer);
    const Packet* packet = nullptr;
    for (unsigned count = 0; count < kPacketsPerTurn && (packet = source.lane.peek()) != nullptr; ++count) {
      const std::span payload(source.lane.payload(*packet), packet->size);
      ++counters.packets_received;
      counters.bytes_received += payload.size();
      if (packet->kind == PacketKind::kDatagram) {
        receive_datagram(*this, *source.peer, *packet, payload);
      } else if (packet->kind < PacketKind::kAck) {
        receive_request(*this, answers, *packet, payload);
      } else {
        receive_answer(*this, *packet, payload);
      }
      source.lane.consume(*packet);
    }
    answers.finish();
    worked = true;
  }
  return worked;
}

void Adapter::start_timer(QueuePair& qp, Requester::Timer timer, Duration duration) {
  stop_timer(qp);
  qp.requester.deadline = now() + faults.scale(duration, qp);
  timers_.emplace(qp.requester.deadline, qp.qpn);
  qp.requester.timer = timer;
}

void Adapter::stop_timer(QueuePair& qp) {
  if (std::exchange(qp.requester.timer, Requester::Timer::kNone) != Requester::Timer::kNone) {
    timers_.erase({qp.requester.deadline, qp.qpn});
  }
}

bool Adapter::run_timers() {
  const Time time = now();
  bool worked = false;
  while (!timers_.empty() && timers_.begin()->first <= time) {
    handle_timer(*this, *network.find_qp(timers_.begin()->second));
    worked = true;
  }
  return worked;
}

bool Adapter::run_rare_work() {
  bool worked = release_late_completions(*this);
  worked |= release_late_datagrams(*this);
  worked |= run_incidents(*this);
  for (QueuePair* qp : flushing_receives) {
    worked |= flush_receives(*this, *qp);
  }
  if (std::exchange(cq_overran, false)) {
    fail_users_of_broken_queues(*this);
    worked = true;
  }
  return worked;
}

void Adapter::forget(QueuePair& qp) {
  release_late_completions(*this, qp);
  stop_timer(qp);
  flushing_receives.erase(&qp);
  if (std::exchange(qp.scheduled, false)) {
    std::erase(scheduled_, &qp);
  }
}

void Adapter::say_farewell(Peer& peer) {
  std::erase(owed_answers, &peer);
  late_datagrams.remove_if([&](const LateDatagram& datagram) { return datagram.peer == &peer; });
  for_each_qp([&](QueuePair& qp) {
    if (qp.requester.route.peer == &peer) {
      lose_route(*this, qp);
    }
    drop_dc_connections(*this, qp, peer.id);
  });
}

bool Adapter::keep_house() {
  bool worked = take_fabric_faults(*this, false);
  if (const Time time = Clock::now(); time >= next_roll_call_) {
    next_roll_call_ = time + kRollCallPeriod;
    network.remove_dead_peers([&](Peer& peer) {
      say_farewell(peer);
      worked = true;
    });
  }
  for (Context* context : contexts) {
    context->async_events.flush();
    for (const auto& [fd, channel] : context->channels) {
      channel->flush();
    }
  }
  return worked;
}

}  // namespace belfry::sim
