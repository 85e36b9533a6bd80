// What both ends of a UD stream know.
#pragma once

#include <chrono>
#include <cstdint>
#include <random>

#include "transport/base/header.h"

namespace belfry::transport::ud {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using StreamId = uint64_t;  // the first bytes of every packet

constexpr uint16_t psn_of(uint32_t word) { return word >> header::kPsnShift; }
constexpr uint32_t with_psn(uint16_t psn, uint32_t word) { return uint32_t{psn} << header::kPsnShift | word; }

// To others a name is a random number, whose low bits will do as a hash. To its maker it tells the endpoint.
class StreamNames {
 public:
  StreamId make(uint32_t slot) {
    uint32_t serial = ++count_;  // each step can be undone, so no serial comes twice
    serial = (serial ^ serial >> 16) * 0x9e3779b1;
    return (uint64_t{slot} << 32 | (serial ^ serial >> 16)) ^ secret_;
  }
  uint32_t slot_of(StreamId stream) const { return (stream ^ secret_) >> 32; }

 private:
  uint64_t secret_ = uint64_t{std::random_device()()} << 32 | std::random_device()();
  uint32_t count_ = 0;
};

}  // namespace belfry::transport::ud
