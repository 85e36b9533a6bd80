// This process's share of the simulated adapters. It touches only this process's memory, and talks to the
// other processes' shares in packets. The caller holds the adapter's lock (see runtime.h).
//
// adapter.cc steps it, requester.h and responder.h are the two ends of the transport, completions.cc writes
// CQEs and breaks QPs, and incidents.cc carries out the faults that need no traffic.
#pragma once

#include <list>
#include <set>
#include <vector>

#include "sim/chaos.h"
#include "sim/context.h"
#include "sim/faults.h"
#include "sim/settings.h"
#include "sim/spare_pages.h"
#include "sim/strict.h"

namespace belfry::sim {

// A CQE that chaos holds back.
struct LateCompletion {
  QueuePair* qp;
  CompletionQueue* cq;  // null for the "last WQE reached" event, which follows a QP's flushes
  Completion completion;
  std::array<std::byte, 64> payload;
  uint64_t due;
};

// A datagram that a fault repeats or holds back.
struct LateDatagram {
  Peer* peer;
  Packet packet;
  std::vector<std::byte> payload;
  uint64_t due;
};

class Adapter {
 public:
  Adapter(const Settings& settings, Fabric& fabric, Lock& lock);

  // Does some of what there is to do, and returns whether there was anything. A step that is not `thorough`
  // may overlook the doorbell of a QP that has long been idle.
  bool step(bool thorough);

  // What can wait for a millisecond: dead peers, new faults, events.
  bool keep_house();

  Time now() const;
  std::optional<Time> next_deadline() const;

  void ring(QueuePair& qp);
  void schedule(QueuePair& qp);
  void start_timer(QueuePair& qp, Requester::Timer timer, Duration duration);
  void stop_timer(QueuePair& qp);

  // Before a QP is reset or destroyed.
  void forget(QueuePair& qp);

  template <typename Visit>
  void for_each_qp(Visit visit) const {
    for (const Context* context : contexts) {
      for (const auto& [handle, qp] : context->qps) {
        visit(*qp);
      }
    }
  }

  bool is_up(unsigned port) const { return port_states[port] == IBV_PORT_ACTIVE; }

  const Settings& settings;
  const Host& host;
  Fabric& fabric;
  Network network;
  KeyTable keys;
  Faults faults;
  Chaos chaos;
  std::unique_ptr<Strict> strict;
  uint64_t steps = 0;
  std::array<ibv_port_state, kMaxPorts> port_states{};
  std::vector<Context*> contexts;
  std::set<QueuePair*> flushing_receives;  // receives need no doorbell, so these are polled
  std::vector<Peer*> owed_answers;
  std::list<LateCompletion> late_completions;
  std::list<LateDatagram> late_datagrams;
  bool cq_overran = false;

 private:
  bool poll_doorbells(bool thorough);
  bool run_send_queues();
  bool receive_packets();
  bool run_timers();
  bool run_rare_work();
  void say_farewell(Peer& peer);

  SparePages spare_pages_;
  std::vector<QueuePair*> rung_;
  std::vector<QueuePair*> scheduled_;
  std::vector<QueuePair*> running_;
  std::set<std::pair<Time, uint32_t>> timers_;  // with QP numbers
  Time started_ = Clock::now();
  Time next_roll_call_;
};

}  // namespace belfry::sim
