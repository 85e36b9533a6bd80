#include "tool/suggestion.h"

#include <algorithm>
#include <cctype>

namespace belfry::tool {
namespace {

// Whether `edits` insertions, deletions, replacements or swaps of neighbours turn one into the other.
bool within(std::string_view typed, std::string_view name, size_t edits) {
  while (!typed.empty() && !name.empty() && std::tolower(static_cast<unsigned char>(typed[0])) == name[0]) {
    typed.remove_prefix(1);
    name.remove_prefix(1);
  }
  if (typed.empty() || name.empty()) {
    return typed.size() + name.size() <= edits;
  }
  if (edits-- == 0) {
    return false;
  }
  const bool swapped = typed.size() > 1 && name.size() > 1 && typed[0] == name[1] && typed[1] == name[0];
  return within(typed.substr(1), name, edits) || within(typed, name.substr(1), edits) ||
         within(typed.substr(1), name.substr(1), edits) ||
         (swapped && within(typed.substr(2), name.substr(2), edits));
}

}  // namespace

std::string closest_name(std::string_view typed, const std::vector<std::string>& names) {
  const size_t letters = typed.size() - std::min(typed.find_first_not_of('-'), typed.size());
  for (size_t edits = 0; edits <= (letters > 4 ? 2 : 1); ++edits) {
    for (const std::string& name : names) {
      if (within(typed, name, edits) || (edits > 0 && letters > 2 && name.starts_with(typed))) {
        return name;
      }
    }
  }
  return {};
}

}  // namespace belfry::tool
