#include "tool/explain.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "diag/cqe_text.h"
#include "diag/vendor.h"
#include "diag/wqe_text.h"
#include "explain/diagnosis.h"
#include "explain/record_json.h"
#include "explain/typed.h"
#include "tool/explain_input.h"
#include "tool/failure.h"
#include "tool/terminal.h"
#include "tool/words.h"

namespace belfry::tool {
namespace {

using explain::Paragraph;
using explain::Record;

constexpr int kFound = 0;
constexpr int kNoneFound = 1;

void write_out(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Failure(fmt::format("cannot write: {}", std::strerror(errno)), kBadUsage);
  }
}

void print(const std::vector<Paragraph>& paragraphs) {
  std::string text;
  for (const Paragraph& paragraph : paragraphs) {
    text += (text.empty() ? "" : "\n") + styled(Style::kBold, paragraph.heading) + "\n";
    for (const std::string& line : paragraph.lines) {
      text += "   " + line + "\n";
    }
  }
  write_out(text);
}

std::optional<diag::Link> link_of(const ExplainOptions& options) {
  if (options.link.empty()) {
    return std::nullopt;
  }
  return options.link == "roce" ? diag::Link::kRoce : diag::Link::kInfiniBand;
}

int explain_records(std::vector<Record> records, const ExplainOptions& options) {
  std::vector<Paragraph> paragraphs;
  std::string json;
  for (Record& record : records) {
    record.link = link_of(options);
    derive_codes(record);
    explain::JsonWriter().append(record, json);
    paragraphs.push_back(describe(record));
  }
  options.json ? write_out(json) : print(paragraphs);
  return kFound;
}

template <typename Parse>
auto parse(std::string_view option, const std::string& text, Parse parser) {
  try {
    return parser(text);
  } catch (const std::invalid_argument& error) {
    throw Failure(fmt::format("{}: {}", option, error.what()), kBadUsage);
  }
}

// Logs print these codes in both bases, some without 0x. Say so where the other reading is a known one.
template <typename Known>
uint32_t parse_code(std::string_view option, const std::string& text, uint32_t max, Known is_known) {
  const uint32_t code =
      parse(option, text, [max](const std::string& digits) { return explain::parse_code(digits, max); });
  if (text == std::to_string(code) && code >= 10 && code < 100 && is_known(code / 10 * 16 + code % 10)) {
    note(fmt::format("{0} {1} is read as decimal, which is {2:#x}; if the log meant hex, give {0} 0x{1}",
                     option, text, code));
  }
  return code;
}

int explain_codes(const ExplainOptions& options) {
  Record record;
  if (options.status) {
    record.wc_status = parse("--status", *options.status, explain::parse_status);
    if (record.wc_status == 0 && !options.syndrome) {
      note("status 0 is success");
      return kNoneFound;
    }
    derive_codes(record);
  }
  if (options.syndrome) {
    const auto is_known = [](uint32_t code) { return diag::is_known(static_cast<diag::Syndrome>(code)); };
    record.syndrome = parse_code("--syndrome", *options.syndrome, UINT8_MAX, is_known);
    const explain::Number given = record.wc_status;
    derive_codes(record);
    if (given && given != record.wc_status) {
      throw Failure(
          fmt::format("syndrome {:#x} is status {}, not {}", *record.syndrome, *record.wc_status, *given),
          kBadUsage);
    }
  }
  if (!options.vendor) {
    return explain_records({record}, options);
  }
  const auto is_known = [&record](uint32_t code) {
    return record.syndrome
               ? diag::vendor_info(static_cast<diag::Syndrome>(*record.syndrome), code).has_value()
               : std::ranges::contains(diag::kVendorCodes, code, &diag::VendorInfo::vendor);
  };
  record.vendor = parse_code("--vendor", *options.vendor, UINT32_MAX, is_known);
  if (record.wc_status) {
    return explain_records({record}, options);
  }
  std::vector<Record> pairs;
  for (const diag::VendorInfo& info : diag::kVendorCodes) {
    if (info.vendor == record.vendor && info.syndrome) {
      pairs.push_back({.syndrome = static_cast<uint32_t>(*info.syndrome), .vendor = record.vendor});
    }
  }
  if (pairs.empty() && !options.json) {
    print({{"Vendor code " + diag::vendor_text(diag::Syndrome(), *record.vendor),
            {"Give --syndrome or --status too: they tell more than the vendor code does."}}});
    return kFound;
  }
  return explain_records(pairs.empty() ? std::vector{record} : pairs, options);
}

int explain_cqe(const ExplainOptions& options) {
  const mlx5::Cqe cqe = parse("--cqe", join(options.cqe, " "), explain::parse_cqe);
  if (!cqe.is_error()) {
    const std::string text = diag::cqe_text(cqe) + ": this is no error";
    options.json ? note(text) : write_out(text + "\n");
    return kNoneFound;
  }
  Record record;
  take_cqe(record, cqe);
  return explain_records({record}, options);
}

int explain_wqe(const ExplainOptions& options) {
  const std::vector<std::byte> bytes = parse("--wqe", join(options.wqe, " "), explain::parse_hex);
  if (bytes.size() < mlx5::kSegmentSize) {
    throw Failure(fmt::format("--wqe: got {} bytes; the control segment alone has 16", bytes.size()),
                  kBadUsage);
  }
  const auto datagram = options.qp_type == "ud" ? diag::QpType::kUd : diag::QpType::kDci;
  const diag::SendWqe wqe =
      diag::decode_send_wqe({.bytes = bytes,
                             .qp_type = options.qp_type == "rc" ? diag::QpType::kRc : datagram,
                             .link = link_of(options).value_or(diag::Link::kInfiniBand)},
                            0);
  const mlx5::ControlSegment& control = wqe.control;
  write_out(options.json
                ? fmt::format("{{\"qpn\":{},\"wqe_index\":{},\"opcode\":{},\"wqe\":\"{}\"}}\n", control.qpn(),
                              control.index(), static_cast<unsigned>(control.opcode()), wqe_text(wqe))
                : fmt::format("QP {:#x} wqe[{}]: {}\n", control.qpn(), control.index(), wqe_text(wqe)));
  return kFound;
}

int explain_logs(const ExplainOptions& options) {
  constexpr size_t kWriteSize = size_t{64} << 10;
  explain::Diagnosis diagnosis;
  explain::JsonWriter writer;
  std::string json;
  const std::function<void()> flush = [&json] {
    write_out(json);
    json.clear();
  };
  const std::optional<diag::Link> link = link_of(options);
  bool found = false;
  bool unreadable = false;

  const std::vector<std::string> paths =
      options.files.empty() ? std::vector<std::string>{"-"} : options.files;
  for (const std::string& path : paths) {
    explain::Scanner scanner([&](Record& record) {
      found = true;
      record.file = path == "-" ? std::string_view() : path;
      record.link = record.link ? record.link : link;
      options.json ? writer.append(record, json) : diagnosis.add(record);
      if (json.size() >= kWriteSize) {
        flush();
      }
    });
    try {
      scan_log(path, scanner, options.json ? flush : nullptr);
    } catch (const Failure& failure) {
      note(failure.what());
      unreadable = true;
    }
    scanner.finish();
    flush();
  }

  if (!options.json && found) {
    print(describe(diagnosis));
  } else if (!options.json && !unreadable) {
    write_out("No mlx5 or verbs errors found.\n");
  }
  if (unreadable) {
    return kBadUsage;
  }
  return found ? kFound : kNoneFound;
}

}  // namespace

int explain_command(const ExplainOptions& options) {
  const bool codes = options.syndrome || options.vendor || options.status;
  const std::array<bool, 4> inputs{codes, !options.cqe.empty(), !options.wqe.empty(), !options.files.empty()};
  if (std::ranges::count(inputs, true) > 1) {
    throw Failure("give either files, codes, --cqe or --wqe", kBadUsage);
  }
  if (codes) {
    return explain_codes(options);
  }
  if (!options.cqe.empty()) {
    return explain_cqe(options);
  }
  return options.wqe.empty() ? explain_logs(options) : explain_wqe(options);
}

}  // namespace belfry::tool
