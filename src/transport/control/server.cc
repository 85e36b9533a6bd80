#include "transport/control/server.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include <mutex>
#include <system_error>

namespace belfry::control {
namespace {

// Never destroyed: a server may outlive this library's static objects.
struct Registry {
  std::mutex mutex;
  std::vector<Server*> servers;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

std::string own_name() {
  uint64_t random = 0;
  if (getrandom(&random, sizeof(random), 0) < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot name the control socket");
  }
  return std::string(kNamePrefix) + std::to_string(getuid()) + "/" + std::to_string(getpid()) + "/" +
         std::to_string(random);
}

// No file, with errno, on failure.
Descriptor memory_file(std::string_view content) {
  // Writing past `ulimit -f` would end the process with SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < content.size()) {
    errno = EFBIG;
    return Descriptor();
  }
  Descriptor file(memfd_create("belfry-status", MFD_CLOEXEC));
  const bool written = file && pwrite(file.get(), content.data(), content.size(), 0) == std::ssize(content);
  return written ? std::move(file) : Descriptor();
}

}  // namespace

Reply answer(const Handlers& handlers, std::string_view request) try {
  if (request.starts_with(kLogRequest)) {
    return {handlers.set_log_level(request.substr(kLogRequest.size())).value_or(""), {}};
  }
  if (request != kStatusRequest && request != kSummaryRequest) {
    return {"it does not know this request: is it another version of Belfry?", {}};
  }
  return {{}, status_json(handlers.status(request == kStatusRequest))};
} catch (const std::exception& error) {
  return {std::string("it could not answer: ") + error.what(), {}};
}

Server::Server(Handlers handlers) : handlers_(std::move(handlers)) {
  [[maybe_unused]] static const int once =
      pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); }, close_all_in_child);
  // Opened and closed under the lock, so that no fork copies a socket that is not on the list.
  const std::scoped_lock lock(registry().mutex);
  socket_ = open_socket(Address::abstract(own_name()));
  registry().servers.push_back(this);
}

Server::~Server() {
  const std::scoped_lock lock(registry().mutex);
  std::erase(registry().servers, this);
  socket_ = Descriptor();
}

// A child's copy of the socket would take its parent's requests, and keep the name after the parent's death.
void Server::close_all_in_child() {
  for (Server* server : registry().servers) {
    server->socket_ = Descriptor();
  }
  registry().mutex.unlock();
}

void Server::serve() noexcept try {
  const std::optional<Datagram> request = receive_datagram(fd(), Attachments::kDrop);
  // Others get no refusal either: the replies that they left unread would use up the socket's buffer.
  if (!request || !request->from_owner) {
    return;
  }
  Reply reply = answer(handlers_, request->text);
  Descriptor file;
  if (!reply.status.empty()) {
    file = memory_file(reply.status);
    reply.error = file ? "" : "it could not store its answer: " + std::generic_category().message(errno);
  }
  send_datagram(fd(), request->sender, reply.error, file.get());
} catch (...) {  // NOLINT(bugprone-empty-catch)
  // Out of memory. The client gives up by itself, and the job goes on.
}

}  // namespace belfry::control
