// Runs a fuzz target on its seeds and on seeded mutations of them, with any compiler.
#pragma once

#include <gtest/gtest.h>

#include <random>

#include "fuzz/targets.h"

namespace belfry::fuzz {

inline std::string mutated(const std::vector<std::string>& seeds, std::mt19937& random) {
  std::string input = seeds[random() % seeds.size()];
  for (size_t edits = 1 + random() % 3; edits > 0 && !input.empty(); --edits) {
    const size_t at = random() % input.size();
    const std::string& other = seeds[random() % seeds.size()];
    const size_t from = random() % other.size();
    switch (random() % 4) {
      case 0:
        input.erase(at, random() % 16);
        break;
      case 1:
        input.insert(at, other, from, random() % 64);
        break;
      default:
        input[at] = static_cast<char>(random());
    }
  }
  return input;
}

inline void replay(const Target& target) {
  std::mt19937 random(1);
  size_t deep = 0;
  for (size_t i = 0; i < 3000; ++i) {
    const std::string input = i < target.seeds.size() ? target.seeds[i] : mutated(target.seeds, random);
    ASSERT_NO_THROW(deep += target.run(input) ? 1 : 0)
        << target.name << ": " << testing::PrintToString(input);
  }
  EXPECT_GT(deep, 100U) << "hardly an input got into " << target.name;
}

}  // namespace belfry::fuzz
