// Memory domains, registered memory and remote keys.
#pragma once

#include <uct/api/uct.h>

#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "transport/harness/support.h"

namespace belfry::test {

class Domain {
 public:
  // The domain of `device` ("mlx5_0:1") that offers `transport`; of the first such device when it is empty.
  explicit Domain(const std::string& transport, const std::string& device = "");

  // Every device that offers `transport`.
  static std::vector<std::string> devices(const std::string& transport);

  uct_md_h get() const { return md_.get(); }
  uct_component_h component() const { return component_; }
  const std::string& device() const { return device_; }
  uct_md_attr_t attributes() const;

 private:
  uct_component_h component_;
  Owned<uct_md, uct_md_close> md_;
  std::string device_;
};

// Fresh pages, zeroed.
class Pages {
 public:
  explicit Pages(size_t size);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  std::span<char> bytes() const { return bytes_; }
  // Unmaps the pages and maps fresh ones at the same address.
  void replace();

 private:
  std::span<char> bytes_;
};

// What a peer needs to reach a region.
struct Grant {
  uint64_t address = 0;
  std::string key;
};

class Region {
 public:
  Region(const Domain& domain, std::span<char> bytes, unsigned flags = UCT_MD_MEM_ACCESS_ALL);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  uct_mem_h handle() const { return handle_; }
  // For a caller that deregisters it.
  uct_mem_h release() { return std::exchange(handle_, nullptr); }
  Grant grant() const;

  std::span<char> bytes() const { return bytes_; }
  char* at(size_t offset) const { return bytes_.data() + offset; }
  std::string_view view(size_t offset, size_t length) const { return {at(offset), length}; }

  template <typename T>
  T load(size_t offset) const {
    T value;
    std::memcpy(&value, at(offset), sizeof(value));
    return value;
  }
  template <typename T>
  void store(size_t offset, T value) const {
    std::memcpy(at(offset), &value, sizeof(value));
  }

 private:
  const Domain& domain_;
  std::span<char> bytes_;
  uct_mem_h handle_ = nullptr;
};

// A grant, unpacked.
class Target {
 public:
  Target(const Domain& domain, const Grant& grant);
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  ~Target() { uct_rkey_release(component_, &key_); }

  uint64_t address() const { return address_; }
  uct_rkey_t key() const { return key_.rkey; }

 private:
  uct_component_h component_;
  uint64_t address_;
  uct_rkey_bundle_t key_{};
};

}  // namespace belfry::test
