// The faults that this process has been given, and when each fires.
#pragma once

#include <list>
#include <random>

#include "sim/fabric.h"
#include "sim/fault_spec.h"
#include "sim/queue_pair.h"

namespace belfry::sim {

// Something that a fault may strike. A fault that asks for a part that is absent does not match.
struct Occasion {
  const QueuePair* qp = nullptr;
  const Peer* peer = nullptr;
  std::optional<mlx5::Opcode> opcode{};
  std::optional<unsigned> device{};
  int command = kAnyCommand;
  bool releases = false;  // the command
  bool incoming = false;
};

struct Fault {
  FaultSpec spec;
  Time start;
  std::minstd_rand random;
  std::atomic<uint64_t>* fired_on_fabric;
  uint64_t passed = 0;
  uint64_t fired = 0;
  bool undone = false;  // a port change whose time is over

  bool is_current(Time now) const { return now >= start && (!spec.lasts || now < start + *spec.lasts); }
  bool is_due(Time now) const { return is_current(now) && passed >= spec.after && fired < spec.count; }
  Failure failure() const;
  void record_firing();
};

class Faults {
 public:
  Faults(const Host& host, const Identity& self) : host_(host), self_(self) {}

  bool empty() const { return faults_.empty(); }
  std::list<Fault>& all() { return faults_; }

  // Ignores a fault that is meant for another process.
  void add(const FaultSpec& spec, Time given, std::atomic<uint64_t>* fired_on_fabric);

  // The fault of this kind that strikes now, if any.
  const Fault* strike(FaultKind kind, const Occasion& occasion) {
    return faults_.empty() ? nullptr : find_striking(kind, occasion);
  }

  // Counts a send WQE for the events and port changes that wait for some.
  void count_send(const Occasion& occasion);

  bool matches(const FaultSpec& spec, const Occasion& occasion) const;
  Duration scale(Duration timer, const QueuePair& qp);
  void report_unfired() const;

 private:
  const Fault* find_striking(FaultKind kind, const Occasion& occasion);

  const Host& host_;
  Identity self_;
  std::list<Fault> faults_;
};

}  // namespace belfry::sim
