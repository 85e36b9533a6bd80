// The wire between the command and a process: one datagram each way, on abstract Unix sockets.
//
// An abstract name dies with its process, so nothing is left to clean up. It has no permissions, so both ends
// check the sender that the kernel stamps on each datagram. A status of any size travels as an attached
// memory file, so the server keeps no state and never waits for a client.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <optional>
#include <string>
#include <string_view>

#include "verbs/descriptor.h"

namespace belfry::control {

// A server's name is kNamePrefix + "UID/PID/RANDOM". The last part keeps others from taking it first.
inline constexpr std::string_view kNamePrefix = "belfry-control/";

inline constexpr std::string_view kStatusRequest = "status";
inline constexpr std::string_view kSummaryRequest = "summary";  // the status without peers
inline constexpr std::string_view kLogRequest = "log ";         // and the level
// A reply is empty for success, or else the text of an error.

inline constexpr size_t kMaxText = 1024;

using verbs::Descriptor;

// All of a memory file; empty for anything else.
std::string content_of(const Descriptor& file);

struct Address {
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t length = sizeof(sa_family_t);  // as it stands, it has the kernel choose a name

  static Address abstract(std::string_view name);
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&name); }
};

struct Datagram {
  Address sender;
  bool from_owner = false;  // sent by this process's user
  std::string text;
  Descriptor attachment;
};

enum class Attachments { kDrop, kKeep };

// A socket that never blocks. Throws std::system_error.
Descriptor open_socket(const Address& address);

// Cuts the text to kMaxText bytes. False, with errno, if it was not sent.
bool send_datagram(int socket, const Address& to, std::string_view text, int attachment = -1);

// Nothing if none is waiting.
std::optional<Datagram> receive_datagram(int socket, Attachments attachments);

}  // namespace belfry::control
