// What an interface and its endpoints cost apart from their messages.
#include <unistd.h>

#include <ctime>
#include <fstream>
#include <thread>

#include "bench/cases.h"
#include "bench/uct_pair.h"

namespace belfry::bench {
namespace {

constexpr size_t kLightUse = 100;      // messages
constexpr size_t kBusyOperations = 4;  // outstanding on each endpoint when it fails

double resident_bytes() {
  double total = 0;
  double resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * static_cast<double>(sysconf(_SC_PAGESIZE));
}

}  // namespace

void measure_empty_progress(Meter& meter, const Case& measured) {
  Domain domain(meter.transport());
  UctPair pair(meter, domain);
  pair.connect(std::max<size_t>(measured.idle, 1));
  pair.flush();
  meter.measure(measured, {.only_windows = true}, [&] {
    meter.window(Side::kSend, [&] {
      for (size_t i = 0; i < measured.burst; ++i) {
        uct_worker_progress(pair.sender().worker());
      }
    });
    return measured.burst;
  });
}

void measure_connecting(Meter& meter, const Case& measured) {
  Domain domain(meter.transport());
  UctPair pair(meter, domain);
  pair.connect(std::max<size_t>(measured.idle, 1));
  pair.sender().reserve(measured.endpoints);
  pair.receiver().reserve(measured.endpoints);
  meter.measure(measured, {.repeatable = false, .only_windows = true}, [&] {
    for (size_t i = 0; i < measured.endpoints; ++i) {
      meter.window(Side::kSend, [&] { Node::connect(pair.sender(), pair.receiver()); });
      pair.settle();
    }
    return 2 * measured.endpoints;
  });
  pair.greet(pair.sender().endpoints() - 1);
  pair.flush();
}

// Counts the sender's progress from the first error CQE to the last call of the error handler.
void measure_failing(Meter& meter, const Case& measured) {
  Domain domain(meter.transport());
  const Buffer buffer(domain, measured.size, 0);
  UctPair pair(meter, domain);
  Node& sender = pair.sender();
  if ((sender.attributes().cap.flags & UCT_IFACE_FLAG_PUT_ZCOPY) == 0) {
    return;  // datagram endpoints fail by a timer, on another thread
  }
  pair.connect(measured.endpoints);
  pair.flush();

  const uct_iov_t iov = {buffer.data(), measured.size, buffer.handle(), 0, 1};
  uct_completion_t completion = {.func = [](uct_completion_t*) {}, .count = 1, .status = UCS_OK};
  size_t next = 0;
  const auto make_busy = [&] {
    size_t posted = 0;
    while (posted < kBusyOperations && uct_ep_put_zcopy(sender.endpoint(next), &iov, 1, buffer.address(),
                                                        buffer.key(), &completion) == UCS_INPROGRESS) {
      ++posted;
      ++completion.count;
    }
    return posted > 0;
  };
  simulator::fault("syndrome=0x15,opcode=write,count=all,quiet");
  meter.measure(measured, {.repeatable = false, .only_windows = true}, [&] {
    repeat_until([&] { return sender.failures() == measured.endpoints && completion.count == 1; },
                 [&] {
                   while (next < measured.endpoints && make_busy()) {
                     ++next;
                   }
                   pair.settle();
                 });
    return measured.endpoints;
  });
  simulator::fault("clear");
}

// Needs a fresh process: memory that was freed earlier would be reused unseen.
void measure_memory(Meter& meter, const Case& measured) {
  Domain domain(meter.transport());
  double before = resident_bytes();
  UctPair pair(meter, domain);
  pair.connect(1);
  for (size_t i = 0; i < kLightUse; ++i) {
    pair.greet(0);
  }
  if (measured.endpoints == 1) {
    meter.report(measured, Side::kSend, "bytes", (resident_bytes() - before) / 2);
    return;
  }
  // The buffers that traffic touches belong to the interface, however many endpoints there are.
  for (size_t i = 0; i < 2 * measured.endpoints; ++i) {
    pair.greet(0);
  }
  pair.connect(measured.idle);
  pair.flush();
  pair.sender().reserve(measured.endpoints);
  pair.receiver().reserve(measured.endpoints);
  before = resident_bytes();
  pair.connect(measured.endpoints);
  pair.flush();
  meter.report(measured, Side::kSend, "bytes",
               (resident_bytes() - before) / static_cast<double>(2 * measured.endpoints));
}

void measure_limits(Meter& meter, const Case& measured) {
  Domain domain(meter.transport());
  const Node node(domain);
  const auto& cap = node.attributes().cap;
  for (const auto& [name, limit] :
       std::initializer_list<std::pair<const char*, size_t>>{{"am.max_short", cap.am.max_short},
                                                             {"am.max_bcopy", cap.am.max_bcopy},
                                                             {"am.max_zcopy", cap.am.max_zcopy},
                                                             {"am.max_hdr", cap.am.max_hdr},
                                                             {"am.max_iov", cap.am.max_iov},
                                                             {"put.max_short", cap.put.max_short},
                                                             {"put.max_bcopy", cap.put.max_bcopy},
                                                             {"put.max_iov", cap.put.max_iov},
                                                             {"get.max_bcopy", cap.get.max_bcopy},
                                                             {"get.max_iov", cap.get.max_iov}}) {
    Case row = measured;
    row.name = name;
    if (row.name.starts_with("am.") || (cap.flags & UCT_IFACE_FLAG_PUT_ZCOPY) != 0) {
      meter.report(row, Side::kSend, "limit", static_cast<double>(limit));
    }
  }
}

// The share of a core that a connected process takes while it sleeps. Needs automatic stepping.
void measure_sleeping(Meter& meter, const Case& measured) {
  constexpr std::chrono::seconds kSleep(2);
  Domain domain(meter.transport());
  UctPair pair(meter, domain);
  pair.connect(measured.endpoints);
  pair.flush();
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(kSleep);
  const double seconds = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  meter.report(measured, Side::kSend, "percent", 100 * seconds / kSleep.count());
}

}  // namespace belfry::bench
