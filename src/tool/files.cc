#include "tool/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "transport/control/channel.h"

namespace belfry::tool {

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string file_start(const std::string& path) {
  std::string bytes(4096, '\0');
  const control::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  bytes.resize(std::max<ssize_t>(read(file.get(), bytes.data(), bytes.size()), 0));
  return bytes;
}

std::string first_line(const std::string& path) {
  const std::string bytes = file_start(path);
  return bytes.substr(0, bytes.find('\n'));
}

std::vector<std::string> folder_entries(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    if (entry->d_name[0] != '.') {
      names.emplace_back(entry->d_name);
    }
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace belfry::tool
