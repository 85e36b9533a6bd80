#include "transport/harness/support.h"

#include <dirent.h>
#include <re2/re2.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

namespace belfry::test {

StatusError::StatusError(ucs_status_t status, std::string_view call)
    : std::runtime_error(std::string(call) + ": " + ucs_status_string(status)), status_(status) {}

ucs_status_t check(ucs_status_t status, std::string_view call) {
  if (status < UCS_OK) {
    throw StatusError(status, call);
  }
  return status;
}

Environment::Environment(const Settings& settings) {
  for (const auto& [name, value] : settings) {
    const char* old = std::getenv(name.c_str());
    previous_.emplace_back(name, old == nullptr ? std::nullopt : std::optional<std::string>(old));
    setenv(name.c_str(), value.c_str(), 1);
  }
}

Environment::~Environment() {
  for (; !previous_.empty(); previous_.pop_back()) {
    const auto& [name, value] = previous_.back();
    if (value) {
      setenv(name.c_str(), value->c_str(), 1);
    } else {
      unsetenv(name.c_str());
    }
  }
}

uint64_t number_from_environment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoull(text);
}

TemporaryFile::TemporaryFile() : directory_("/tmp/belfry-test-XXXXXX") {
  if (mkdtemp(directory_.data()) == nullptr) {
    throw std::runtime_error("cannot create " + directory_);
  }
}

TemporaryFile::~TemporaryFile() {
  unlink(path().c_str());
  rmdir(directory_.c_str());
}

std::string read_file(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  return content.str();
}

size_t open_descriptors() {
  const Owned<DIR, closedir> directory(opendir("/proc/self/fd"));
  size_t count = 0;
  while (readdir(directory.get()) != nullptr) {
    ++count;
  }
  return count;
}

void scramble(std::span<char> bytes, uint64_t seed) {
  std::mt19937_64 random(seed);
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[offset], &word, std::min(sizeof(word), bytes.size() - offset));
  }
}

std::vector<std::string> Text::lines() const { return captures("(.+)"); }

std::vector<std::string> Text::captures(const std::string& pattern) const {
  const RE2 expression("(?im)" + pattern, RE2::Latin1);
  if (!expression.ok()) {
    throw std::runtime_error("bad pattern " + pattern);
  }
  std::vector<std::string> found;
  re2::StringPiece rest(text_);
  for (std::string group; RE2::FindAndConsume(&rest, expression, &group);) {
    found.push_back(group);
  }
  return found;
}

uint64_t Text::number(const std::string& pattern) const {
  const auto found = captures(pattern);
  if (found.empty()) {
    throw std::runtime_error("no " + pattern + " in:\n" + text_);
  }
  return std::stoull(found.front(), nullptr, 0);
}

uint64_t Text::sum(const std::string& pattern) const {
  uint64_t total = 0;
  for (const std::string& number : captures(pattern)) {
    total += std::stoull(number, nullptr, 0);
  }
  return total;
}

std::string hex(uint64_t value) {
  std::ostringstream text;
  text << "0x" << std::hex << value;
  return text.str();
}

}  // namespace belfry::test
