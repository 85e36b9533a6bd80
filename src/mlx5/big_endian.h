#pragma once

#include <bit>
#include <concepts>
#include <cstdint>

namespace belfry::mlx5 {

static_assert(std::endian::native == std::endian::little, "Belfry supports little-endian hosts only");

// An integer in the adapter's byte order. It never converts implicitly.
template <std::unsigned_integral T>
class BigEndian {
 public:
  BigEndian() = default;
  constexpr explicit BigEndian(T host) : raw_(std::byteswap(host)) {}

  static constexpr BigEndian from_raw(T raw) { return std::bit_cast<BigEndian>(raw); }

  constexpr T get() const { return std::byteswap(raw_); }
  constexpr T raw() const { return raw_; }

  friend constexpr bool operator==(BigEndian, BigEndian) = default;
  friend constexpr BigEndian operator|(BigEndian a, BigEndian b) { return from_raw(a.raw_ | b.raw_); }
  friend constexpr BigEndian operator&(BigEndian a, BigEndian b) { return from_raw(a.raw_ & b.raw_); }

 private:
  T raw_;
};

using Be16 = BigEndian<uint16_t>;
using Be32 = BigEndian<uint32_t>;
using Be64 = BigEndian<uint64_t>;

}  // namespace belfry::mlx5
