#include "tool/finding.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "tool/words.h"

namespace belfry::tool {
namespace {

constexpr std::array<std::string_view, 4> kVerdicts{"ok", "hint", "warning", "failure"};

}  // namespace

std::string_view name_of(Verdict verdict) { return kVerdicts.at(static_cast<size_t>(verdict)); }

std::string encode(const Finding& finding) {
  std::string line(name_of(finding.verdict));
  for (const std::string& field : {finding.check, finding.subject, finding.text, finding.fix}) {
    line += '\t' + join(split(field, "\t\n"), " ");
  }
  return line + '\n';
}

std::optional<Finding> decode(const std::string& line) {
  std::istringstream fields(line);
  std::string verdict;
  Finding finding{};
  for (std::string* field : {&verdict, &finding.check, &finding.subject, &finding.text, &finding.fix}) {
    std::getline(fields, *field, '\t');
  }
  const auto* known = std::ranges::find(kVerdicts, verdict);
  if (known == kVerdicts.end()) {
    return std::nullopt;
  }
  finding.verdict = static_cast<Verdict>(known - kVerdicts.begin());
  return finding;
}

}  // namespace belfry::tool
