#include "fuzz/replay.h"

namespace belfry::fuzz {
namespace {

TEST(Fuzz, EveryTargetKeepsItsPromises) {
  for (const Target& target : targets()) {
    replay(target);
  }
}

}  // namespace
}  // namespace belfry::fuzz
