#include "verbs/device.h"

#include <fcntl.h>
#include <infiniband/mlx5dv.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <limits>

namespace belfry::verbs {
namespace {

template <typename Visit>
void for_each_device(Visit visit) {
  int count = 0;
  const DeviceList list(ibv_get_device_list(&count));
  for (int i = 0; list && i < count; ++i) {
    if (mlx5dv_is_supported(list.get()[i])) {
      visit(list.get()[i]);
    }
  }
}

std::string pci_folder(ibv_context* context) { return std::string(context->device->ibdev_path) + "/device"; }

double read_number(const std::string& path) {
  double number = 0;
  std::ifstream(path) >> number;
  return number;
}

double read_pci_bandwidth(ibv_context* context) {
  const double gigatransfers = read_number(pci_folder(context) + "/current_link_speed");
  const double lanes = read_number(pci_folder(context) + "/current_link_width");
  if (gigatransfers <= 0 || lanes <= 0) {
    return std::numeric_limits<double>::infinity();
  }
  const double encoding = gigatransfers < 8 ? 8.0 / 10 : 128.0 / 130;
  constexpr double kPayloadShare = 256.0 / (256 + 24);  // of a usual transaction
  return gigatransfers * 1e9 * lanes * encoding * kPayloadShare / 8;
}

}  // namespace

std::vector<std::string> list_devices() {
  std::vector<std::string> names;
  for_each_device([&](ibv_device* device) { names.emplace_back(ibv_get_device_name(device)); });
  return names;
}

void make_nonblocking(int fd) { check(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK), "fcntl"); }

Device::Device(const std::string& name) : name_(name) {
  // Keeps pinned pages out of a forked child, on kernels that do not see to it. It fails only when the
  // application has registered memory already, and has thereby chosen for itself.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) {
    ibv_fork_init();
  }
  for_each_device([&](ibv_device* device) {
    if (name == ibv_get_device_name(device)) {
      context_.reset(created(ibv_open_device(device), "ibv_open_device"));
    }
  });
  if (!context_) {
    throw_error(ENODEV, "finding the mlx5 device");
  }
  make_nonblocking(context_->async_fd);
  check(ibv_query_device(context(), &attributes_), "ibv_query_device");
  pd_.reset(created(ibv_alloc_pd(context()), "ibv_alloc_pd"));
  pci_bandwidth_ = read_pci_bandwidth(context());
}

// PCI device ids from ConnectX-4 to ConnectX-8 with their virtual functions, and BlueField 1 to 3.
bool Device::is_known_model() const {
  const uint32_t part = attributes_.vendor_part_id;
  return (part >= 0x1013 && part <= 0x101f) || part == 0x1021 || part == 0x1023 || part == 0xa2d2 ||
         part == 0xa2d3 || part == 0xa2d6 || part == 0xa2dc;
}

std::string Device::pci_address() const {
  std::array<char, PATH_MAX> resolved{};
  if (realpath(pci_folder(context()).c_str(), resolved.data()) == nullptr) {
    return {};
  }
  const std::string path = resolved.data();
  return path.substr(path.rfind('/') + 1);
}

}  // namespace belfry::verbs
