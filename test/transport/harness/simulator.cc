#include "transport/harness/simulator.h"

#include <dlfcn.h>

#include <stdexcept>

namespace belfry::test::simulator {
namespace {

template <typename Function>
Function* find(const char* name) {
  auto* function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  if (function == nullptr) {
    throw std::runtime_error("this test needs the simulator: run it under `belfry run --device sim`");
  }
  return function;
}

}  // namespace

bool present() {
  static const bool kPresent = dlsym(RTLD_DEFAULT, "belfry_sim_step") != nullptr;
  return kPresent;
}

bool step() {
  static auto* const kStep = present() ? find<int()>("belfry_sim_step") : nullptr;
  return kStep != nullptr && kStep() != 0;
}

void run() {
  while (step()) {
  }
}

void fault(const std::string& specification) {
  if (find<int(const char*)>("belfry_sim_fault")(specification.c_str()) != 0) {
    throw std::runtime_error("the simulator refused the fault " + specification);
  }
}

uint64_t counter(const std::string& name) {
  return find<uint64_t(const char*)>("belfry_sim_counter")(name.c_str());
}

}  // namespace belfry::test::simulator
