// A UCT component in terms that no UCX version changes.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ucx/abi.h"
#include "ucx/interface.h"

namespace belfry::ucx {

// Older UCP registers a buffer anew for every send.
inline constexpr bool kUcpCachesRegistrations = BELFRY_UCX_SINCE(16);

// Failures are exceptions.
class MemoryDomain : public abi::Md {
 public:
  MemoryDomain(const MemoryDomain&) = delete;
  MemoryDomain& operator=(const MemoryDomain&) = delete;
  virtual ~MemoryDomain() = default;

  static MemoryDomain& of(uct_md_h handle) {
    return static_cast<MemoryDomain&>(*reinterpret_cast<abi::Md*>(handle));
  }
  uct_md_h handle() { return reinterpret_cast<uct_md_h>(static_cast<abi::Md*>(this)); }

  virtual const std::string& name() const = 0;
  virtual std::string pci_address() const = 0;
  virtual ucs_linear_func_t registration_cost() const = 0;
  virtual uct_mem_h register_memory(void* address, size_t length, unsigned flags) = 0;
  // With `invalidated`, the key must stop working, and that is completed when it has.
  virtual void deregister(uct_mem_h memory, uct_completion_t* invalidated) = 0;
  virtual void pack_key(uct_mem_h memory, void* buffer) const = 0;

  std::atomic_flag has_told_of_limit;  // the one on locked memory

 protected:
  MemoryDomain();
};

struct ConfigTable {
  const char* prefix;
  ucs_config_field_t* fields;
  size_t size;
};

struct TransportDescription {
  const char* name;
  ConfigTable config;
  std::vector<std::string> (*list_devices)(MemoryDomain& domain);
  std::unique_ptr<Interface> (*open)(const Opening& opening);
};

struct ComponentDescription {
  const char* name;
  ConfigTable config;
  std::vector<std::string> (*list_domains)();
  std::unique_ptr<MemoryDomain> (*open_domain)(const char* name, const void* config);
  size_t packed_key_size;
  ucs_status_t (*unpack_key)(const void* buffer, uct_rkey_t* key) noexcept;
  std::array<TransportDescription, 3> transports;
};

// Once for the process. Under another version of UCX it says so and does nothing.
void register_component(ComponentDescription (*describe)()) noexcept;

inline void complete(uct_completion_t* completion, ucs_status_t status) {
  uct_completion_update_status(completion, status);
  if (--completion->count == 0) {
    completion->func(completion);
  }
}

}  // namespace belfry::ucx
