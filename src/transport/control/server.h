// The end of `belfry ps`, `log` and `stat` that lives in the process which uses the transport.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "transport/control/channel.h"
#include "transport/control/status.h"

namespace belfry::control {

// Both are called inside serve(). An exception becomes an error for the client.
struct Handlers {
  std::function<ProcessStatus(bool with_peers)> status;
  // Takes the level as the user typed it, and returns what is wrong with it, if anything.
  std::function<std::optional<std::string>(std::string_view level)> set_log_level;
};

struct Reply {
  std::string error;
  std::string status;  // JSON, for the requests that ask for it
};

// The protocol without its socket: any bytes get a reply.
Reply answer(const Handlers& handlers, std::string_view request);

// One for a process. It answers the process's own user only.
class Server {
 public:
  // Throws std::system_error.
  explicit Server(Handlers handlers);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  // Readable while a request waits. It is -1 in a forked child, which needs a server of its own.
  int fd() const { return socket_.get(); }

  // Answers one request, if there is one, and waits for nobody. Watch fd() level-triggered.
  void serve() noexcept;

 private:
  static void close_all_in_child();

  Handlers handlers_;
  Descriptor socket_;
};

}  // namespace belfry::control
