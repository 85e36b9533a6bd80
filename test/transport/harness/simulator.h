// The simulated adapter's entry points for tests.
#pragma once

#include <cstdint>
#include <string>

namespace belfry::test::simulator {

bool present();

// Moves the engine, and tells whether it had work. Does nothing on a real adapter.
bool step();
// Moves it until it has none, with no progress call in between.
void run();

// These throw on a real adapter.
void fault(const std::string& specification);
uint64_t counter(const std::string& name);

// How much a counter has grown since this was made.
class Growth {
 public:
  explicit Growth(std::string name) : name_(std::move(name)), start_(counter(name_)) {}
  int64_t operator()() const { return static_cast<int64_t>(counter(name_) - start_); }

 private:
  std::string name_;
  uint64_t start_;
};

}  // namespace belfry::test::simulator
