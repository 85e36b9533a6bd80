// The mlx5 adapters that sysfs shows. Nothing is opened, so looking is instant and disturbs nobody.
#pragma once

#include <string>
#include <vector>

namespace belfry::tool {

struct Adapter {
  std::string name;     // mlx5_0, or the PCI address of one that has no RDMA device
  std::string path;     // its PCI function in sysfs
  std::string problem;  // why this user cannot use it; empty if they can
  std::string fix;
};

// `root` stands for "/".
std::vector<Adapter> find_adapters(const std::string& root = "");

}  // namespace belfry::tool
