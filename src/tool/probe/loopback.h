// Two interfaces of one transport in this process, connected through the device. Only UCT's public API.
#pragma once

#include <uct/api/uct.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "verbs/handles.h"

namespace belfry::tool {

using Bytes = std::span<uint8_t>;

// Throws std::runtime_error for an error status.
void require(ucs_status_t status, const std::string& what);

// Null if UCX has not loaded Belfry's module.
uct_component_h belfry_component();

// The transport does not offer itself on this device.
struct NotOffered : std::runtime_error {
  using runtime_error::runtime_error;
};

class Loopback {
 public:
  static constexpr uint8_t kMessageId = 5;
  static constexpr size_t kBufferSize = size_t{256} * 1024;

  // Registered memory, with an unregistered page after it.
  struct Buffer {
    Buffer(uct_component_h owner, uct_md_h domain);
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer();

    uint64_t address() const { return reinterpret_cast<uintptr_t>(bytes.data()); }
    uct_iov_t iov(size_t offset, size_t length) const {
      return {bytes.data() + offset, length, handle, 0, 1};
    }

    verbs::Owner<uint8_t, std::free> storage;
    Bytes bytes;
    uct_component_h component;
    uct_md_h md;
    uct_mem_h handle = nullptr;
    uct_rkey_bundle_t key{};
  };

  Loopback(const std::string& transport, const std::string& port);

  const uct_iface_attr_t& attributes() const { return attributes_; }
  uct_ep_h ep() const { return sender_.ep.get(); }
  uct_iface_h receiver() const { return receiver_.iface.get(); }
  Buffer& local() { return *local_; }
  Buffer& remote() { return *remote_; }
  std::vector<std::vector<uint8_t>>& messages() { return messages_; }
  const std::vector<ucs_status_t>& errors() const { return errors_; }

  // Both throw when the time is up, or when an endpoint fails first.
  void progress_until(const std::function<bool()>& done, const char* what);
  // Repeats an operation while it lacks resources, and returns its status.
  ucs_status_t post(const std::function<ucs_status_t()>& operation);

  // Posts an operation with a completion, waits for that, and returns its status.
  ucs_status_t complete(const std::function<ucs_status_t(uct_completion_t*)>& operation);

  void close_receiver();

 private:
  struct Side {
    verbs::Owner<uct_iface, uct_iface_close> iface;
    verbs::Owner<uct_ep, uct_ep_destroy> ep;
  };

  void open_interface(Side& side, const std::string& transport, const std::string& port);
  void connect();

  // Declared first because closing an interface may still call back into them.
  std::vector<std::vector<uint8_t>> messages_;
  std::vector<ucs_status_t> errors_;
  uct_completion_t completion_{};

  verbs::Owner<ucs_async_context_t, ucs_async_context_destroy> async_;
  verbs::Owner<uct_md, uct_md_close> md_;
  std::unique_ptr<Buffer> local_;
  std::unique_ptr<Buffer> remote_;
  verbs::Owner<uct_worker, uct_worker_destroy> worker_;
  Side receiver_;
  Side sender_;
  uct_iface_attr_t attributes_{};
};

}  // namespace belfry::tool
