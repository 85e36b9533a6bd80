// UCX's base interface, with the calls whose signatures differ between versions as virtual functions.
#pragma once

#include <string>

#include "ucx/abi.h"

namespace belfry::ucx {

#if BELFRY_UCX_SINCE(22)
inline constexpr uint64_t kPutAmOrderFlag = UCT_IFACE_FLAG_PUT_AM_ORDER;
#else
inline constexpr uint64_t kPutAmOrderFlag = 0;
#endif
#if BELFRY_UCX_SINCE(18)
inline constexpr uint64_t kInterNodeFlag = UCT_IFACE_FLAG_INTER_NODE;
#else
inline constexpr uint64_t kInterNodeFlag = 0;
#endif
// UCT_FLUSH_FLAG_REMOTE, which older callers never pass.
inline constexpr unsigned kFlushRemote = 1 << 1;

struct Opening {
  const char* transport;
  uct_md_h md;
  uct_worker_h worker;
  const uct_iface_params_t& params;
  const abi::InterfaceConfig& config;  // the start of the transport's own structure
};

// Any of them may be null.
struct RemoteAddresses {
  const uct_device_addr_t* device = nullptr;
  const uct_iface_addr_t* interface = nullptr;
  const uct_ep_addr_t* endpoint = nullptr;
};

// In seconds.
struct OperationCosts {
  double post;
  double copy;  // more, for a bcopy
  double doorbell;
  double completion;
  double fetch;  // the adapter's read of a payload that is not inline
  double receive;
};

class Interface : public abi::BaseInterface {
 public:
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;
  virtual ~Interface();

  template <typename Derived = Interface>
  [[gnu::always_inline]] static Derived& of(uct_iface_h handle) {
    return static_cast<Derived&>(*reinterpret_cast<abi::BaseInterface*>(handle));
  }
  uct_iface_h handle() { return &super; }

  virtual void describe(uct_iface_attr_t& attributes) const noexcept = 0;
  virtual OperationCosts costs() const noexcept = 0;
  // Throws a StatusError with the reason when the address cannot be reached.
  virtual void require_reachable(const RemoteAddresses& remote, bool same_device) const = 0;
  virtual ucs_status_t connect(uct_ep_h ep, const RemoteAddresses& remote) noexcept = 0;
  virtual bool is_connected(uct_ep_h ep, const RemoteAddresses& remote) const noexcept = 0;
  virtual ucs_status_t invalidate(uct_ep_h ep) noexcept = 0;

 protected:
  // Fills the operation table with refusals, and with what leads to the functions above.
  explicit Interface(const Opening& opening);

  uct_iface_ops_t& operations() { return super.ops; }
};

}  // namespace belfry::ucx
