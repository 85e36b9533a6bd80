#include "bench/profile.h"

#include <link.h>
#include <sys/stat.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <optional>
#include <stdexcept>

namespace belfry::bench {
namespace {

bool is_barrier(uintptr_t address) {
  const auto* code = reinterpret_cast<const uint8_t*>(address);
#ifdef __x86_64__
  return code[0] == 0x0f && code[1] == 0xae && code[2] >= 0xe8;  // lfence, mfence, sfence
#elifdef __aarch64__
  uint32_t word = 0;
  std::memcpy(&word, code, sizeof(word));
  return (word & 0xfffff0df) == 0xd503309f;  // dsb, dmb
#endif
}

bool is_simulator(const std::string& path) { return path.ends_with("/libbelfry_sim.so"); }

// What to add to the addresses that callgrind gives for an object; nothing for one that does not count.
std::optional<uintptr_t> counted_base(const std::string& path) {
  if (path == "???") {
    return 0;  // code that Valgrind has no file for
  }
  if (is_simulator(path) || path.find(".so", path.rfind('/')) == std::string::npos) {
    return std::nullopt;
  }
  // Callgrind follows symbolic links and the dynamic linker does not, so the files are compared.
  struct stat wanted{};
  stat(path.c_str(), &wanted);
  for (const link_map* library = _r_debug.r_map; library != nullptr; library = library->l_next) {
    struct stat loaded{};
    if (stat(library->l_name, &loaded) == 0 && loaded.st_dev == wanted.st_dev &&
        loaded.st_ino == wanted.st_ino) {
      return library->l_addr;
    }
  }
  throw std::runtime_error("cannot find " + path + " in memory");
}

bool is_tracing(const std::string& object, const std::string& source) {
  const std::string file = source.substr(source.rfind('/') + 1);
  return object.contains("/libuct_belfry.so") && (file.contains("trac") || file.starts_with("log"));
}

}  // namespace

Profile Profile::read(const std::string& path) {
  std::ifstream dump(path);
  if (!dump) {
    throw std::runtime_error("callgrind wrote no " + path);
  }
  Profile profile;
  uint64_t on_behalf_of_simulator = 0;  // its calls into the C library
  std::string object;
  std::string callee_object;
  std::optional<uintptr_t> base;
  std::string source;
  bool is_call = false;  // the next cost is that of a whole call
  for (std::string line; std::getline(dump, line);) {
    if (line.starts_with("ob=")) {
      object = line.substr(3);
      base = counted_base(object);
    } else if (line.starts_with("fl=") || line.starts_with("fi=") || line.starts_with("fe=")) {
      source = line.substr(3);
    } else if (line.starts_with("cob=")) {
      callee_object = line.substr(4);
    } else if (line.starts_with("calls=")) {
      is_call = true;
    } else if (line.starts_with("0x")) {
      const uint64_t cost = std::stoull(line.substr(line.rfind(' ')));
      if (is_call) {
        if (is_simulator(object) && !callee_object.empty() && !is_simulator(callee_object)) {
          on_behalf_of_simulator += cost;
        }
        is_call = false;
        callee_object.clear();
      } else if (base) {
        profile.instructions += cost;
        profile.barriers += is_barrier(*base + std::stoull(line, nullptr, 16)) ? cost : 0;
        profile.tracing += is_tracing(object, source) ? cost : 0;
      }
    }
  }
  profile.instructions -= on_behalf_of_simulator;
  return profile;
}

}  // namespace belfry::bench
