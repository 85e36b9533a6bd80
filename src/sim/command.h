// One command of the kernel's write() interface. Requests and responses have a core part and a driver's part.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "sim/posix.h"

namespace belfry::sim {

class Command {
 public:
  explicit Command(std::span<const std::byte> bytes) : body_(bytes) {
    require(bytes.size() >= sizeof(header_));
    header_ = read<ib_uverbs_cmd_hdr>(body_);
    body_ = body_.subspan(sizeof(header_));
    if (is_extended()) {
      require(body_.size() >= sizeof(extension_));
      extension_ = read<ib_uverbs_ex_cmd_hdr>(body_);
      body_ = body_.subspan(sizeof(extension_));
    }
  }

  int number() const { return static_cast<int>(header_.command & IB_USER_VERBS_CMD_COMMAND_MASK); }
  bool is_extended() const { return (header_.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0; }

  // What the library did not send is zero.
  template <typename Core>
  Core request() {
    core_size_ = std::min(is_extended() ? header_.in_words * size_t{8} : sizeof(Core), body_.size());
    return read<Core>(body_.first(core_size_));
  }

  // After request().
  template <typename Driver>
  Driver driver_request() const {
    return read<Driver>(body_.subspan(core_size_));
  }

  template <typename Core>
  void respond(const Core& core) const {
    const auto room = response_room();
    std::ranges::fill(room, std::byte{});
    std::memcpy(room.data(), &core, std::min(sizeof(core), core_room(sizeof(core))));
  }

  template <typename Core, typename Driver>
  void respond(const Core& core, const Driver& driver) const {
    respond(core);
    const auto room = response_room().subspan(core_room(sizeof(core)));
    std::memcpy(room.data(), &driver, std::min(sizeof(driver), room.size()));
  }

 private:
  template <typename T>
  static T read(std::span<const std::byte> bytes) {
    T value{};
    std::memcpy(&value, bytes.data(), std::min(sizeof(value), bytes.size()));
    return value;
  }

  std::span<std::byte> response_room() const {
    const uint64_t address = is_extended() ? extension_.response : read<uint64_t>(body_);
    require(address != 0, EFAULT);
    return {at_address(address), is_extended()
                                     ? (header_.out_words + extension_.provider_out_words) * size_t{8}
                                     : header_.out_words * size_t{4}};
  }

  size_t core_room(size_t core_size) const {
    return is_extended() ? header_.out_words * size_t{8} : std::min(core_size, response_room().size());
  }

  std::span<const std::byte> body_;
  ib_uverbs_cmd_hdr header_{};
  ib_uverbs_ex_cmd_hdr extension_{};
  size_t core_size_ = 0;
};

}  // namespace belfry::sim
