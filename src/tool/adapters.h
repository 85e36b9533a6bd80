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

// All are empty for what cannot be read.
std::string file_start(const std::string& path);  // one page, which is all of a file in sysfs
std::string first_line(const std::string& path);
std::vector<std::string> folder_entries(const std::string& path);

}  // namespace belfry::tool
