// This process's counters. They change only under the adapter's lock.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace belfry::sim {

struct Counters {
  uint64_t wqes, nop, send, write, read, atomic, masked_atomic;
  uint64_t inline_wqes, signalled_wqes, fenced_wqes, receives;
  uint64_t doorbells, blueflames;
  uint64_t cqes, send_cqes, recv_cqes, error_cqes, flush_cqes, scattered_cqes;
  uint64_t cq_events, async_events;
  uint64_t packets_sent, packets_received, bytes_sent, bytes_received;
  uint64_t packets_lost, packets_duplicated, packets_reordered, datagrams_dropped;
  uint64_t retries, rnr_naks;
  uint64_t faults_fired, strict_violations;
  uint64_t commands, registrations, qp_queries;
  uint64_t live_contexts, live_pds, live_mrs, live_cqs, live_srqs, live_qps, live_ahs, pinned_bytes;
};

inline Counters counters{};

std::optional<uint64_t> read_counter(std::string_view name);

// Adds to a count for as long as it lives.
class Tally {
 public:
  explicit Tally(uint64_t& count, uint64_t amount = 1) : count_(count), amount_(amount) { count_ += amount_; }
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally() { count_ -= amount_; }

 private:
  uint64_t& count_;
  uint64_t amount_;
};

}  // namespace belfry::sim
