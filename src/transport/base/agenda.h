#pragma once

#include <cstdint>

namespace belfry::transport {

// Why a progress call has more to do than poll. All the reasons share one byte, so they cost one test.
class Agenda {
 public:
  enum Item : uint8_t { kWork = 1, kDoorbells = 2, kTracing = 4, kRetiring = 8 };

  [[gnu::always_inline]] bool has(unsigned items) const { return (items_ & items) != 0; }
  [[gnu::always_inline]] bool is_empty() const { return items_ == 0; }
  void add(Item item) { items_ |= item; }
  void remove(Item item) { items_ &= ~item; }

 private:
  uint8_t items_ = 0;
};

}  // namespace belfry::transport
