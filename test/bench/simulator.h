// The calls that the preloaded simulator exports.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace belfry::bench::simulator {

template <typename Function>
Function* find(const char* name) {
  void* symbol = dlsym(RTLD_DEFAULT, name);
  if (symbol == nullptr) {
    throw std::runtime_error("this needs the simulated adapter: run it through contrib/bench");
  }
  return reinterpret_cast<Function*>(symbol);
}

// Moves the adapter until it is idle, unless it moves by itself. Returns whether it had anything to do.
inline bool run() {
  static const char* const mode = std::getenv("BELFRY_SIM_STEP");
  static const bool is_manual = mode != nullptr && std::string(mode) == "manual";
  static auto* const step = find<int()>("belfry_sim_step");
  bool moved = false;
  while (is_manual && step() != 0) {
    moved = true;
  }
  return moved;
}

inline uint64_t counter(const char* name) {
  static auto* const read = find<uint64_t(const char*)>("belfry_sim_counter");
  return read(name);
}

inline void fault(const std::string& spec) {
  if (find<int(const char*)>("belfry_sim_fault")(spec.c_str()) != 0) {
    throw std::runtime_error("the simulator refused the fault " + spec);
  }
}

}  // namespace belfry::bench::simulator
