// What every part of the harness needs: owners, checked statuses, settings, bytes and text.
#pragma once

#include <ucs/type/status.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "verbs/handles.h"

namespace belfry::test {

template <typename T, auto kRelease>
using Owned = verbs::Owner<T, kRelease>;

// A call that a test relies on has failed. GoogleTest shows it as that test's failure.
class StatusError : public std::runtime_error {
 public:
  StatusError(ucs_status_t status, std::string_view call);
  ucs_status_t status() const { return status_; }

 private:
  ucs_status_t status_;
};

// Throws on an error; UCS_INPROGRESS is none.
ucs_status_t check(ucs_status_t status, std::string_view call);

// The status with which `action` gave up, or UCS_OK.
template <typename Action>
ucs_status_t status_of(const Action& action) {
  try {
    action();
  } catch (const StatusError& error) {
    return error.status();
  }
  return UCS_OK;
}

using Settings = std::vector<std::pair<std::string, std::string>>;

// Sets environment variables for as long as it lives.
class Environment {
 public:
  explicit Environment(const Settings& settings);
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment();

 private:
  std::vector<std::pair<std::string, std::optional<std::string>>> previous_;
};

// The number in an environment variable.
uint64_t number_from_environment(const char* name, uint64_t otherwise);

// A path in a private directory, which is removed with what it holds.
class TemporaryFile {
 public:
  TemporaryFile();
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  std::string path() const { return directory_ + "/file"; }

 private:
  std::string directory_;
};

std::string read_file(const std::string& path);

size_t open_descriptors();

// Fills `bytes` so that no two seeds, and no two offsets, look alike.
void scramble(std::span<char> bytes, uint64_t seed);

// Log output. Patterns are RE2's, and ignore letter case.
class Text {
 public:
  explicit Text(std::string text) : text_(std::move(text)) {}

  const std::string& str() const { return text_; }
  std::vector<std::string> lines() const;
  bool has(const std::string& pattern) const { return count(pattern) > 0; }
  size_t count(const std::string& pattern) const { return captures("(" + pattern + ")").size(); }
  // The first group of each match.
  std::vector<std::string> captures(const std::string& pattern) const;
  // The first group of the first match, in decimal or with 0x. Throws when there is none.
  uint64_t number(const std::string& pattern) const;
  // The same of every match, added up.
  uint64_t sum(const std::string& pattern) const;

 private:
  std::string text_;
};

std::string hex(uint64_t value);

}  // namespace belfry::test
