#include "sim/fabric.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>

#include <cstdio>
#include <fstream>
#include <stdexcept>

#include "sim/text.h"

namespace belfry::sim {
namespace {

// Part of every fabric's name, so that builds whose shared layouts differ never meet.
constexpr std::string_view kLayoutVersion = "3";

constexpr off_t kGateByte = 0;
constexpr off_t kMemberByte = 1;
constexpr off_t kFirstSlotByte = 2;

flock byte_lock(short type, off_t byte) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1, .l_pid = 0};
}

bool set_lock(const File& file, short type, off_t byte, int command = F_OFD_SETLK) {
  flock lock = byte_lock(type, byte);
  return TEMP_FAILURE_RETRY(fcntl(file.get(), command, &lock)) == 0;
}

bool is_locked_by_another(const File& file, off_t byte) {
  flock lock = byte_lock(F_WRLCK, byte);
  return fcntl(file.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

bool is_linked(const File& file) {
  struct stat status{};
  return fstat(file.get(), &status) == 0 && status.st_nlink > 0;
}

// In a user namespace everybody may be root, so the folder is named after the id outside it.
uid_t outer_uid() {
  std::ifstream map("/proc/self/uid_map");
  const uid_t uid = geteuid();
  for (uid_t inside = 0, outside = 0, count = 0; map >> inside >> outside >> count;) {
    if (uid - inside < count) {
      return outside + (uid - inside);
    }
  }
  return uid;
}

std::string user_folder() {
  std::string path = "/dev/shm/belfry-sim-" + std::to_string(outer_uid());
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    checked(-1, "cannot create " + path);
  }
  struct stat status{};
  checked(lstat(path.c_str(), &status), path);
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw std::runtime_error(path + " is not a folder that belongs to this user alone; remove it");
  }
  return path;
}

File open_directory(const std::string& folder) {
  return File(open((folder + "/directory").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
}

// The caller holds the gate. The file goes last: once it is gone, others may start the fabric anew.
void remove_if_unused(const std::string& folder, const File& file) {
  if (is_locked_by_another(file, kMemberByte) || !is_linked(file)) {
    return;
  }
  const auto remove_entry = [](const char* path, const struct stat*, int, FTW*) { return std::remove(path); };
  nftw((folder + "/hosts").c_str(), remove_entry, 16, FTW_DEPTH | FTW_PHYS);
  unlink((folder + "/directory").c_str());
  rmdir(folder.c_str());
}

void remove_abandoned_fabrics(const std::string& parent) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(parent.c_str()), closedir);
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    if (entry->d_name[0] != '.') {
      const std::string folder = parent + "/" + entry->d_name;
      if (const File file = open_directory(folder); file && set_lock(file, F_WRLCK, kGateByte)) {
        remove_if_unused(folder, file);
      }
    }
  }
}

}  // namespace

Fabric::Gate::Gate(const File& file) : file_(file) { set_lock(file_, F_WRLCK, kGateByte, F_OFD_SETLKW); }

Fabric::Gate::~Gate() { set_lock(file_, F_UNLCK, kGateByte); }

Fabric::Fabric(std::string_view name) {
  const std::string parent = user_folder();
  remove_abandoned_fabrics(parent);
  folder_ = parent + "/" + std::to_string(hash_text(std::string(kLayoutVersion).append(name)));
  while (!try_join()) {
  }
  directory_ = map_shared<Directory>(file_.get(), sizeof(Directory));
}

// Fails when another process removes the folder meanwhile.
bool Fabric::try_join() {
  if (mkdir(folder_.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    checked(-1, "cannot create " + folder_);
  }
  locks_ = open_directory(folder_);
  if (!locks_ && errno == ENOENT) {
    return false;
  }
  checked(locks_.get(), "cannot open " + folder_);
  const Gate gate = close_gate();
  if (!is_linked(locks_)) {
    return false;
  }
  checked(set_lock(locks_, F_RDLCK, kMemberByte) ? 0 : -1, "cannot lock " + folder_);
  checked(ftruncate(locks_.get(), sizeof(Directory)), "cannot grow " + folder_);
  file_ = open_directory(folder_);
  checked(file_.get(), "cannot open " + folder_);
  return true;
}

ProcessId Fabric::add_process(const Identity& identity, int inbox) {
  for (unsigned slot = 0; slot < kMaxProcesses; ++slot) {
    if (set_lock(locks_, F_WRLCK, kFirstSlotByte + slot)) {
      ProcessEntry& entry = directory_->processes[slot];
      const ProcessId id = (entry.id / kMaxProcesses + 1) * kMaxProcesses + slot;
      entry.inbox = inbox;
      entry.identity = identity;
      entry.faults_taken = 0;
      entry.id = id;
      return id;
    }
  }
  throw std::runtime_error("the fabric is full: it holds " + std::to_string(kMaxProcesses) + " processes");
}

bool Fabric::is_alive(ProcessId id) const {
  return id != 0 && directory_->process(id).id == id &&
         is_locked_by_another(file_, kFirstSlotByte + id % kMaxProcesses);
}

void Fabric::leave() noexcept try {
  if (locks_) {
    const Gate gate = close_gate();
    set_lock(locks_, F_UNLCK, kMemberByte);
    remove_if_unused(folder_, locks_);
  }
} catch (const std::bad_alloc&) {
  return;  // whoever joins a fabric next removes the folder
}

}  // namespace belfry::sim
