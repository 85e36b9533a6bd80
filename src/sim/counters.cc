#include "sim/counters.h"

#include <array>
#include <utility>

namespace belfry::sim {
namespace {

constexpr auto kNames = std::to_array<std::pair<std::string_view, uint64_t Counters::*>>({
    {"wqes", &Counters::wqes},
    {"nop", &Counters::nop},
    {"send", &Counters::send},
    {"write", &Counters::write},
    {"read", &Counters::read},
    {"atomic", &Counters::atomic},
    {"masked_atomic", &Counters::masked_atomic},
    {"inline_wqes", &Counters::inline_wqes},
    {"signalled_wqes", &Counters::signalled_wqes},
    {"fenced_wqes", &Counters::fenced_wqes},
    {"receives", &Counters::receives},
    {"doorbells", &Counters::doorbells},
    {"blueflames", &Counters::blueflames},
    {"cqes", &Counters::cqes},
    {"send_cqes", &Counters::send_cqes},
    {"recv_cqes", &Counters::recv_cqes},
    {"error_cqes", &Counters::error_cqes},
    {"flush_cqes", &Counters::flush_cqes},
    {"scattered_cqes", &Counters::scattered_cqes},
    {"cq_events", &Counters::cq_events},
    {"async_events", &Counters::async_events},
    {"packets_sent", &Counters::packets_sent},
    {"packets_received", &Counters::packets_received},
    {"bytes_sent", &Counters::bytes_sent},
    {"bytes_received", &Counters::bytes_received},
    {"packets_lost", &Counters::packets_lost},
    {"packets_duplicated", &Counters::packets_duplicated},
    {"packets_reordered", &Counters::packets_reordered},
    {"datagrams_dropped", &Counters::datagrams_dropped},
    {"retries", &Counters::retries},
    {"rnr_naks", &Counters::rnr_naks},
    {"faults_fired", &Counters::faults_fired},
    {"strict_violations", &Counters::strict_violations},
    {"commands", &Counters::commands},
    {"registrations", &Counters::registrations},
    {"qp_queries", &Counters::qp_queries},
    {"live_contexts", &Counters::live_contexts},
    {"live_pds", &Counters::live_pds},
    {"live_mrs", &Counters::live_mrs},
    {"live_cqs", &Counters::live_cqs},
    {"live_srqs", &Counters::live_srqs},
    {"live_qps", &Counters::live_qps},
    {"live_ahs", &Counters::live_ahs},
    {"pinned_bytes", &Counters::pinned_bytes},
});
static_assert(kNames.size() * sizeof(uint64_t) == sizeof(Counters));

}  // namespace

std::optional<uint64_t> read_counter(std::string_view name) {
  if (name == "live_objects") {
    return counters.live_contexts + counters.live_pds + counters.live_mrs + counters.live_cqs +
           counters.live_srqs + counters.live_qps + counters.live_ahs;
  }
  for (const auto& [known, member] : kNames) {
    if (known == name) {
      return counters.*member;
    }
  }
  return std::nullopt;
}

}  // namespace belfry::sim
