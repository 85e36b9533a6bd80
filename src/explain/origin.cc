#include "explain/origin.h"

#include <algorithm>

#include "explain/cursor.h"

namespace belfry::explain {
namespace {

constexpr size_t kMaxPrefix = 300;

Number take_decimal(std::string_view& text) {
  constexpr size_t kMaxDigits = 9;
  uint32_t value = 0;
  size_t digits = 0;
  for (; digits < text.size() && is_digit(text[digits]); ++digits) {
    value = value * 10 + digit_value(text[digits]);
  }
  text.remove_prefix(digits);
  return digits == 0 || digits > kMaxDigits ? Number() : value;
}

bool take(std::string_view& text, std::string_view literal) {
  const bool found = text.starts_with(literal);
  text.remove_prefix(found ? literal.size() : 0);
  return found;
}

void skip_spaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
}

std::string_view name_before(std::string_view text, size_t end) {
  size_t start = end;
  while (start > 0 && is_name(text[start - 1])) {
    --start;
  }
  return text.substr(start, end - start);
}

bool has_letter(std::string_view text) { return std::any_of(text.begin(), text.end(), is_letter); }

// UCX writes "[host:pid:thread]", Open MPI "[host:pid]", and NCCL "host:pid:thread [gpu]".
bool read_process(std::string_view prefix, size_t colon, Origin& origin) {
  std::string_view rest = prefix.substr(colon + 1);
  const Number pid = take_decimal(rest);
  if (!pid) {
    return false;
  }
  skip_spaces(rest);
  const bool has_thread = take(rest, ":");
  if (!has_thread && !rest.starts_with(']')) {
    return false;
  }
  const Number thread = take_decimal(rest);
  const std::string_view host = name_before(prefix, colon);
  const bool bracketed = colon > host.size() && prefix[colon - host.size() - 1] == '[';
  const bool is_time = host.size() > 3 && host[host.size() - 3] == 'T' && is_digit(host.front());
  if (!has_letter(host) || is_time || host.ends_with(".c") ||
      !(bracketed || (thread && rest.starts_with(" [")))) {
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
std::string_view read_collector_host(std::string_view prefix, Number& pid) {
  const size_t colon = prefix.find(": ");
  if (colon == std::string_view::npos) {
    return {};
  }
  size_t end = colon;
  Number program_pid;
  if (const size_t open = prefix.rfind('[', colon); colon > 0 && prefix[colon - 1] == ']' && open < colon) {
    std::string_view digits = prefix.substr(open + 1);
    program_pid = take_decimal(digits);
    end = open;
  }
  const std::string_view program = name_before(prefix, end);
  const size_t start = end - program.size();
  if (start == 0) {
    const bool numbered = std::any_of(program.begin(), program.end(), is_digit);
    return numbered && is_letter(program.front()) && !program.starts_with("mlx") ? program
                                                                                 : std::string_view();
  }
  const std::string_view host = name_before(prefix, start - 1);
  if ((program != "kernel" && !program_pid) || program.empty() || !has_letter(host) ||
      start == host.size() + 1) {
    return {};
  }
  pid = program_pid;
  return host;
}

}  // namespace

Origin find_origin(std::string_view prefix) {
  prefix.remove_prefix(prefix.size() - std::min(prefix.size(), kMaxPrefix));
  Origin origin{.rank = read_rank(prefix)};
  // The last one, because the tail of another process's line can come first.
  for (size_t colon = prefix.size(); colon-- > 0;) {
    if (prefix[colon] == ':' && read_process(prefix, colon, origin)) {
      return origin;
    }
  }
  origin.host = read_collector_host(prefix, origin.pid);
  return origin;
}

}  // namespace belfry::explain
