// libFuzzer's entry points. BELFRY_FUZZ names the target, whose seeds go into the corpus, the last argument.
// Without it, the program lists the targets.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "fuzz/targets.h"

namespace {
// Never destroyed: at exit, what a target holds would outlive the harness and UCX.
const belfry::fuzz::Target* chosen = nullptr;
}  // namespace

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer's signature
extern "C" [[gnu::visibility("default")]] int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const char* wanted = std::getenv("BELFRY_FUZZ");
  auto targets = belfry::fuzz::targets();
  targets.push_back(belfry::fuzz::datagram_target());
  for (const auto& target : targets) {
    if (wanted == nullptr) {
      std::puts(target.name.c_str());
    } else if (target.name == wanted) {
      chosen = new belfry::fuzz::Target(target);
      chosen->run({});  // libFuzzer follows only the libraries that are loaded by the time it starts
      for (size_t i = 0; i < target.seeds.size(); ++i) {
        std::ofstream(std::string((*argv)[*argc - 1]) + "/seed-" + std::to_string(i)) << target.seeds[i];
      }
    }
  }
  if (chosen == nullptr) {
    std::exit(wanted == nullptr ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
