#include "explain/typed.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <stdexcept>
#include <string>

#include "diag/text.h"
#include "explain/cleaner.h"
#include "explain/names.h"

namespace belfry::explain {
namespace {

constexpr std::string_view kSeparators = " \n,;>`";

std::string cleaned(std::string_view text) {
  std::string clean(text.size(), '\0');
  clean.resize(Cleaner().clean(text, clean.data()) - clean.data());
  clean.erase(clean.find_last_not_of(kSeparators) + 1);
  return clean.erase(0, clean.find_first_not_of(kSeparators));
}

bool take_hex_prefix(std::string_view& text) {
  const bool found = text.starts_with("0x") || text.starts_with("0X");
  text.remove_prefix(found ? 2 : 0);
  return found;
}

}  // namespace

uint32_t parse_code(std::string_view text, uint32_t max) {
  const std::string clean = cleaned(text);
  std::string_view digits = clean;
  const bool hex = take_hex_prefix(digits) || !std::ranges::all_of(digits, is_digit);
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, hex ? 16 : 10);
  if (error != std::errc() || end != digits.end() || value > max) {
    throw std::invalid_argument(
        fmt::format("'{}' is not a number from 0 to {} ({:#x})", diag::printable(text), max, max));
  }
  return value;
}

uint32_t parse_status(std::string_view text) {
  const std::string clean = cleaned(text);
  Cursor cursor(clean.c_str(), clean.c_str());
  if (const auto named = take_status_name(cursor)) {
    return *named;
  }
  try {
    return parse_code(text, kMaxStatus);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("{}, nor a name such as IBV_WC_RETRY_EXC_ERR", error.what()));
  }
}

std::vector<std::byte> parse_hex(std::string_view text) {
  const std::string clean = cleaned(text);
  std::vector<std::byte> bytes;
  for (size_t start = 0; (start = clean.find_first_not_of(kSeparators, start)) != std::string::npos;) {
    const std::string group = clean.substr(start, clean.find_first_of(kSeparators, start) - start);
    start += group.size();
    if (group.ends_with(':')) {  // an offset or a label
      continue;
    }
    std::string_view digits = group;
    take_hex_prefix(digits);
    if (digits.size() % 2 != 0 || !std::ranges::all_of(digits, is_hex)) {
      throw std::invalid_argument(fmt::format("'{}' is not whole bytes in hex", diag::printable(group, 40)));
    }
    for (size_t i = 0; i < digits.size(); i += 2) {
      bytes.push_back(static_cast<std::byte>(digit_value(digits[i]) << 4 | digit_value(digits[i + 1])));
    }
  }
  return bytes;
}

mlx5::Cqe parse_cqe(std::string_view text) {
  const std::vector<std::byte> bytes = parse_hex(text);
  mlx5::Cqe cqe{};
  if (bytes.empty() || bytes.size() % mlx5::kSegmentSize != 0 ||
      (bytes.size() > sizeof(cqe) && bytes.size() != 2 * sizeof(cqe))) {
    throw std::invalid_argument(fmt::format("got {}; a CQE has 64 or 128, and its last rows of 16 will do",
                                            diag::counted(bytes.size(), "byte")));
  }
  const size_t size = std::min(bytes.size(), sizeof(cqe));
  std::memcpy(reinterpret_cast<char*>(&cqe + 1) - size, &bytes[bytes.size() - size], size);
  if (size < sizeof(cqe) && !cqe.is_error()) {
    throw std::invalid_argument(fmt::format("got {} of a CQE's 64, and not the last row of an error", size));
  }
  return cqe;
}

}  // namespace belfry::explain
