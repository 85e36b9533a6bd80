// What an MPI message costs the host. One rank sends to itself through the adapter, so a figure covers both
// ends. contrib/bench compiles this for the MPI that it is given.
#include <mpi.h>

#include <thread>
#include <vector>

#include "bench/meter.h"
#include "bench/simulator.h"

namespace belfry::bench {
namespace {

// MPI's start and end block, so something else has to move the adapter meanwhile.
void with_adapter_running(const std::function<void()>& work) {
  const std::jthread adapter([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      simulator::run();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
  work();
}

void measure_messages(Meter& meter, const Case& measured) {
  std::vector<char> sent(measured.size, 's');
  std::vector<char> received(measured.size, 'r');
  std::vector<MPI_Request> requests(2 * measured.burst);
  const int size = static_cast<int>(measured.size);
  const uint64_t packets = simulator::counter("wqes");
  meter.measure(measured, {}, [&] {
    meter.window(Side::kSend, [&] {
      for (size_t i = 0; i < measured.burst; ++i) {
        MPI_Irecv(received.data(), size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
      }
      for (size_t i = 0; i < measured.burst; ++i) {
        MPI_Isend(sent.data(), size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[measured.burst + i]);
      }
    });
    // Requests are tested one at a time, as MPI_Wait would: MPI_Testall walks all of them at each call.
    for (MPI_Request& request : requests) {
      int done = 0;
      repeat_until([&] { return done != 0; },
                   [&] {
                     simulator::run();
                     meter.window(Side::kSend, [&] { MPI_Test(&request, &done, MPI_STATUS_IGNORE); });
                   });
    }
    return measured.burst;
  });
  if (received != sent || simulator::counter("wqes") < packets + measured.burst * measured.rounds()) {
    throw std::runtime_error("the data did not go through the adapter");
  }
}

}  // namespace
}  // namespace belfry::bench

int main(int argc, char** argv) {
  using namespace belfry::bench;
  with_adapter_running([] { MPI_Init(nullptr, nullptr); });
  const int status = run_cases(argc, argv, measure_messages);
  with_adapter_running([] { MPI_Finalize(); });
  return status;
}
