#pragma once

#include <string>
#include <vector>

#include "verbs/handles.h"

namespace belfry::verbs {

// The names of this host's mlx5 devices. None is opened.
std::vector<std::string> list_devices();

// An open mlx5 device with its protection domain. Its async event descriptor does not block.
class Device {
 public:
  explicit Device(const std::string& name);

  const std::string& name() const { return name_; }
  ibv_context* context() const { return context_.get(); }
  ibv_pd* pd() const { return pd_.get(); }
  const ibv_device_attr& attributes() const { return attributes_; }

  // 64-bit add and compare-swap, with replies in host byte order.
  bool has_atomics() const { return attributes_.atomic_cap != IBV_ATOMIC_NONE; }
  // No verb tells of masked atomics or of DC, so they are claimed only for models that are known to have
  // them.
  bool is_known_model() const;
  bool has_masked_atomics() const { return has_atomics() && is_known_model(); }

  // Such as "0000:3b:00.0"; empty when sysfs does not tell.
  std::string pci_address() const;
  // Bytes per second that the PCIe link carries one way; infinite when sysfs does not tell.
  double pci_bandwidth() const { return pci_bandwidth_; }

 private:
  std::string name_;
  Context context_;
  ProtectionDomain pd_;
  ibv_device_attr attributes_{};
  double pci_bandwidth_ = 0;
};

void make_nonblocking(int fd);

}  // namespace belfry::verbs
