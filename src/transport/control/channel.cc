#include "transport/control/channel.h"

#include <unistd.h>

#include <array>
#include <cstring>
#include <system_error>

namespace belfry::control {

std::string content_of(const Descriptor& file) {
  std::string bytes(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0), '\0');
  bytes.resize(std::max<ssize_t>(pread(file.get(), bytes.data(), bytes.size(), 0), 0));
  return bytes;
}

Address Address::abstract(std::string_view name) {
  Address address;
  address.length += 1 + name.copy(address.name.sun_path + 1, sizeof(address.name.sun_path) - 1);
  return address;
}

Descriptor open_socket(const Address& address) {
  Descriptor result(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (!result || setsockopt(result.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) != 0 ||
      bind(result.get(), address.get(), address.length) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot open a control socket");
  }
  return result;
}

bool send_datagram(int socket, const Address& to, std::string_view text, int attachment) {
  iovec bytes{const_cast<char*>(text.data()), std::min(text.size(), kMaxText)};
  msghdr message{};
  message.msg_name = const_cast<sockaddr*>(to.get());
  message.msg_namelen = to.length;
  message.msg_iov = &bytes;
  message.msg_iovlen = 1;

  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  if (attachment >= 0) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof(int));
    std::memcpy(CMSG_DATA(header), &attachment, sizeof(int));
  }
  return sendmsg(socket, &message, MSG_NOSIGNAL) >= 0;
}

std::optional<Datagram> receive_datagram(int socket, Attachments attachments) {
  Datagram datagram;
  datagram.text.resize(kMaxText);
  iovec bytes{datagram.text.data(), kMaxText};

  // The kernel puts the sender first, and closes the descriptors that find no room after it.
  constexpr size_t kSenderSpace = CMSG_SPACE(sizeof(ucred));
  alignas(cmsghdr) std::array<char, kSenderSpace + CMSG_LEN(sizeof(int))> control{};
  msghdr message{};
  message.msg_name = &datagram.sender.name;
  message.msg_namelen = sizeof(datagram.sender.name);
  message.msg_iov = &bytes;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = attachments == Attachments::kKeep ? control.size() : kSenderSpace;

  const ssize_t length = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  if (length < 0) {
    return std::nullopt;
  }
  datagram.text.resize(length);
  datagram.sender.length = message.msg_namelen;
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header; header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_type == SCM_CREDENTIALS) {
      ucred sender{};
      std::memcpy(&sender, CMSG_DATA(header), sizeof(sender));
      datagram.from_owner = sender.uid == getuid();
    } else if (header->cmsg_type == SCM_RIGHTS) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header), sizeof(fd));
      datagram.attachment = Descriptor(fd);
    }
  }
  return datagram;
}

}  // namespace belfry::control
