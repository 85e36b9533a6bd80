#pragma once

#include <cstdint>

namespace belfry::transport {

// Why a progress call has more to do than poll. All the reasons share one word, so they cost one test.
class Agenda {
 public:
  enum Item : uint8_t { kWork = 1, kDoorbells = 2, kTracing = 4 };

  [[gnu::always_inline]] bool has(unsigned items) const { return (items_ & items) != 0; }
  [[gnu::always_inline]] bool is_empty() const { return items_ == 0; }
  void add(Item item) { items_ |= item; }
  void remove(Item item) { items_ &= ~uint32_t{item}; }

  // Being called from a callback of another is a reason too.
  [[gnu::always_inline]] void begin_pass() { items_ += kPass; }
  [[gnu::always_inline]] void end_pass() { items_ -= kPass; }
  unsigned depth() const { return items_ / kPass; }

 private:
  static constexpr uint32_t kPass = 8;

  uint32_t items_ = 0;
};

}  // namespace belfry::transport
