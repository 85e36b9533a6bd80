// UCT's objects, set up with default settings through its public API.
#pragma once

#include <uct/api/uct.h>

#include <functional>
#include <string>
#include <vector>

#include "bench/owned.h"

namespace belfry::bench {

inline constexpr uint8_t kAmId = 3;

// The first memory domain that offers a transport.
class Domain {
 public:
  explicit Domain(std::string transport);

 private:
  friend class Node;
  friend class Buffer;

  bool offers_transport();

  std::string transport_;
  std::string device_;
  uct_component_h component_ = nullptr;
  Owned<uct_md_h, uct_md_close> md_;
};

// Registered memory, filled with one byte.
class Buffer {
 public:
  Buffer(Domain& domain, size_t size, char fill);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  char* data() const { return data_.get(); }
  uint64_t address() const { return reinterpret_cast<uintptr_t>(data()); }
  uct_mem_h handle() const { return handle_; }
  uct_rkey_t key() const { return key_.rkey; }

 private:
  Domain& domain_;
  Owned<char*, std::free> data_;
  uct_mem_h handle_ = nullptr;
  uct_rkey_bundle_t key_ = {};
};

// A worker with one interface and its endpoints.
class Node {
 public:
  explicit Node(Domain& domain);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() = default;

  // Gives each of the two nodes one more endpoint, which leads to the other.
  static void connect(Node& one, Node& other);

  // Makes progress until there is nothing left to do.
  void drain() const {
    while (uct_worker_progress(worker_.get()) != 0) {
    }
  }

  uct_worker_h worker() const { return worker_.get(); }
  uct_iface_h iface() const { return iface_.get(); }
  const uct_iface_attr_t& attributes() const { return attributes_; }
  uct_ep_h endpoint(size_t index) const { return endpoints_[index].get(); }
  size_t endpoints() const { return endpoints_.size(); }
  // Keeps this program's own list of endpoints out of later measurements.
  void reserve(size_t endpoints);

  size_t received() const { return received_; }
  size_t failures() const { return failures_; }
  void on_message(std::function<void()> action) { on_message_ = std::move(action); }

 private:
  using Endpoint = Owned<uct_ep_h, uct_ep_destroy>;

  void add_endpoint(const Node& peer);
  void join_last_endpoint(const Node& peer);
  bool connects_to_interface() const {
    return (attributes_.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE) != 0;
  }

  Owned<ucs_async_context_t*, ucs_async_context_destroy> async_;
  Owned<uct_worker_h, uct_worker_destroy> worker_;
  Owned<uct_iface_h, uct_iface_close> iface_;
  uct_iface_attr_t attributes_ = {};
  std::vector<char> device_address_;
  std::vector<char> iface_address_;
  std::vector<Endpoint> endpoints_;
  size_t received_ = 0;
  size_t failures_ = 0;
  std::function<void()> on_message_;
};

}  // namespace belfry::bench
