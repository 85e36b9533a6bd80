#include "explain/origin.h"

#include <algorithm>

#include "explain/cursor.h"

namespace belfry::explain {
namespace {

constexpr size_t kMaxOriginPrefix = 300;

[[gnu::always_inline]] inline Number take_decimal(std::string_view& text) {
  constexpr size_t kMaxDigits = 9;
  uint32_t value = 0;
  size_t digits = 0;
  for (; digits < text.size() && is_digit(text[digits]); ++digits) {
    value = value * 10 + digit_value(text[digits]);
  }
  text.remove_prefix(digits);
  return digits == 0 || digits > kMaxDigits ? Number() : value;
}

inline bool take(std::string_view& text, std::string_view literal) {
  const bool found = text.starts_with(literal);
  text.remove_prefix(found ? literal.size() : 0);
  return found;
}

void drop_spaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
}

std::string_view name_before(std::string_view text, size_t end) {
  size_t start = end;
  while (start > 0 && is_name(text[start - 1])) {
    --start;
  }
  return text.substr(start, end - start);
}

bool has_letter(std::string_view text) { return std::ranges::any_of(text, is_letter); }

// UCX writes "[host:pid:thread]", Open MPI "[host:pid]", and NCCL "host:pid:thread [gpu]".
bool read_process(std::string_view prefix, size_t colon, Origin& origin) {
  // Not "file.c:123".
  if (colon >= 2 && prefix.substr(colon - 2, 2) == ".c") {
    return false;
  }
  std::string_view rest = prefix.substr(colon + 1);
  const Number pid = take_decimal(rest);
  if (!pid) {
    return false;
  }
  drop_spaces(rest);
  const bool has_thread = take(rest, ":");
  if (!has_thread && (!rest.starts_with(']') || rest.starts_with("]("))) {  // not a Markdown link
    return false;
  }
  const Number thread = take_decimal(rest);
  const std::string_view host = name_before(prefix, colon);
  const bool bracketed = colon > host.size() && prefix[colon - host.size() - 1] == '[';
  const bool is_time = host.size() > 3 && host[host.size() - 3] == 'T' && is_digit(host.front());
  if (!has_letter(host) || is_time || !(bracketed || (thread && rest.starts_with(" [")))) {
    return false;
  }
  origin.host = host;
  origin.pid = pid;
  origin.thread = thread;
  return true;
}

// mpirun writes "[job,rank]<stdout>:", srun "rank: ", Hydra "[rank] " and PyTorch "[rankN]:".
Number read_rank(std::string_view prefix) {
  if (const size_t tag = prefix.find("]<std"); tag != std::string_view::npos) {
    std::string_view digits = name_before(prefix, tag);
    return take_decimal(digits);
  }
  prefix.remove_prefix(std::min(prefix.find_first_not_of("> `"), prefix.size()));
  const bool bracketed = take(prefix, "[");
  take(prefix, "rank");
  const size_t before = prefix.size();
  const Number rank = take_decimal(prefix);
  constexpr size_t kMaxDigits = 6;  // more is a dump's offset
  return before - prefix.size() <= kMaxDigits && prefix.starts_with(bracketed ? "]" : ": ") ? rank : Number();
}

// syslog and the journal write "time host kernel: " or "time host program[pid]: ", and pdsh "host: ".
std::string_view read_collector(std::string_view prefix) {
  const size_t colon = prefix.find(": ");
  if (colon == std::string_view::npos || colon == 0) {
    return {};
  }
  const size_t open = prefix[colon - 1] == ']' ? prefix.rfind('[', colon) : std::string_view::npos;
  const size_t end = std::min(open, colon);
  const std::string_view program = name_before(prefix, end);
  if (program.empty()) {
    return {};
  }
  const size_t start = end - program.size();
  if (start == 0) {
    const bool numbered = std::ranges::any_of(program, is_digit);
    const bool is_program = program.starts_with("mlx") || program.contains('_');
    return numbered && is_letter(program.front()) && !is_program ? program : std::string_view();
  }
  const std::string_view host = name_before(prefix, start - 1);
  const bool follows_time = start > host.size() + 2 && is_alnum(prefix[start - host.size() - 3]);
  return (program == "kernel" || end != colon) && has_letter(host) && follows_time ? host
                                                                                   : std::string_view();
}

}  // namespace

Origin find_origin(std::string_view prefix) {
  prefix.remove_prefix(prefix.size() - std::min(prefix.size(), kMaxOriginPrefix));
  Origin origin{.rank = read_rank(prefix), .collector = read_collector(prefix)};
  // The last one, because the tail of another process's line can come first.
  for (size_t colon = prefix.size(); colon-- > 0;) {
    if (prefix[colon] == ':' && read_process(prefix, colon, origin)) {
      break;
    }
  }

  return origin;
}

}  // namespace belfry::explain
