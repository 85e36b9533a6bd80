#include "explain/cleaner.h"

#include <array>
#include <cstring>

#include "explain/lanes.h"

namespace belfry::explain {
namespace {

constexpr char kEscape = '\033';

// What each byte becomes; zero for nothing.
constexpr auto kReplacements = [] {
  std::array<char, 256> table{};
  for (char c = ' '; c <= '~'; ++c) {
    table[c] = c;
  }
  table['\n'] = '\n';
  table['\t'] = ' ';
  table[0xa0] = ' ';  // the last byte of a no-break space
  return table;
}();

char* put(char byte, char* out) {
  *out = kReplacements[static_cast<uint8_t>(byte)];
  return out + (*out != 0 ? 1 : 0);
}

}  // namespace

inline char* Cleaner::take(char byte, char* out) {
  if (byte == '\0') {
    return out;
  }
  const State before = state_;
  state_ = State::kText;
  if (byte == kEscape) {
    state_ = State::kEscape;
  } else if (byte == '\r') {
    state_ = State::kReturn;
    return put('\n', out);
  } else if ((before == State::kEscape && (byte == '[' || byte == '(')) ||
             (before == State::kControlSequence && byte >= '0' && byte <= '?')) {
    state_ = State::kControlSequence;
  } else if (!(before == State::kControlSequence && byte >= '@') &&
             !(before == State::kReturn && byte == '\n')) {
    return put(byte, out);
  }
  return out;
}

char* Cleaner::clean(std::string_view bytes, char* out) {
  const char* in = bytes.data();
  const char* const end = in + bytes.size();
  while (in != end) {
    if (state_ != State::kText || static_cast<size_t>(end - in) < kLanes) {
      out = take(*in++, out);
      continue;
    }
    const Lanes lanes = load_lanes(in);
    const Lanes unclean = ((lanes < ' ') & (lanes != '\n')) | (lanes > '~');
    const Lanes stateful = (lanes == kEscape) | (lanes == '\r');
    if (!any_lane(unclean)) {
      std::memcpy(out, &lanes, kLanes);
      in += kLanes;
      out += kLanes;
      continue;
    }
    for (const char* stop = in + first_lane(stateful); in != stop; ++in) {
      out = put(*in, out);
    }
    if (any_lane(stateful)) {
      out = take(*in++, out);
    }
  }
  return out;
}

}  // namespace belfry::explain
