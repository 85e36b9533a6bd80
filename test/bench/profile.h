// Reads a callgrind dump of this very process.
#pragma once

#include <cstdint>
#include <string>

namespace belfry::bench {

// What was executed outside this program and outside the simulator.
struct Profile {
  // The dump must be written with --dump-instr=yes --compress-pos=no --compress-strings=no.
  static Profile read(const std::string& path);

  uint64_t instructions = 0;
  uint64_t barriers = 0;
  uint64_t tracing = 0;  // instructions from Belfry's source files for tracing and logging
};

}  // namespace belfry::bench
