// One call of the kernel's ioctl() interface: a method of an object, with a list of attributes.
#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "sim/posix.h"

namespace belfry::sim {

class Ioctl {
 public:
  explicit Ioctl(ib_uverbs_ioctl_hdr& header) : header_(header) {}

  static constexpr uint32_t method(uint32_t object, uint32_t number) { return object << 16 | number; }
  uint32_t method() const { return method(header_.object_id, header_.method_id); }

  // A handle or a constant.
  auto& word(uint16_t id) const { return attribute(id).data; }

  std::span<uint8_t> input(uint16_t id) const {
    ib_uverbs_attr& found = attribute(id);
    const bool is_inline = found.len <= sizeof(found.data);
    return {is_inline ? reinterpret_cast<uint8_t*>(&found.data) : at_address<uint8_t>(found.data), found.len};
  }

  // Cleared.
  std::span<uint8_t> output(uint16_t id) const {
    ib_uverbs_attr& found = attribute(id);
    found.flags |= UVERBS_ATTR_F_VALID_OUTPUT;
    const std::span bytes(at_address<uint8_t>(found.data), found.len);
    std::ranges::fill(bytes, 0);
    return bytes;
  }

  template <typename T>
  void respond(uint16_t id, T value) const {
    const std::span bytes = output(id);
    require(bytes.size() == sizeof(value));
    std::memcpy(bytes.data(), &value, sizeof(value));
  }

 private:
  ib_uverbs_attr& attribute(uint16_t id) const {
    const std::span all(&header_.attrs[0], header_.num_attrs);
    const auto found = std::ranges::find(all, id, &ib_uverbs_attr::attr_id);
    require(found != all.end());
    return *found;
  }

  ib_uverbs_ioctl_hdr& header_;
};

}  // namespace belfry::sim
