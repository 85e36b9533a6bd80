#include "transport/harness/child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>

namespace belfry::test {
namespace {

constexpr int kParentSocket = 3;
constexpr std::string_view kChildOption = "--child";

// The child is this same program, so a function lies at the same distance from another in both.
uintptr_t origin() { return reinterpret_cast<uintptr_t>(&echo); }

std::pair<int, int> socket_pair() {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  return {sockets[0], sockets[1]};
}

Settings with_child_defaults(Settings settings) {
  settings.insert(settings.begin(), {{"BELFRY_SIM_STEP", "auto"}, {"UCX_HANDLE_ERRORS", "none"}});
  return settings;
}

}  // namespace

Channel::~Channel() { close(socket_); }

// Each packet starts with a mark, so that empty words differ from the end of the stream.
void Channel::say(std::string_view words) const {
  const std::string packet = std::string(">").append(words);
  if (::send(socket_, packet.data(), packet.size(), MSG_NOSIGNAL) < 0) {
    throw std::system_error(errno, std::generic_category(), "speaking to the other process");
  }
}

bool Channel::has_spoken() const {
  pollfd readable{socket_, POLLIN, 0};
  return poll(&readable, 1, 0) > 0;
}

std::string Channel::hear() const {
  await("the other process to speak", [&] { return has_spoken(); });
  return hear_blocking();
}

std::string Channel::hear_blocking() const {
  std::array<char, 4096> packet{};
  const ssize_t length = TEMP_FAILURE_RETRY(recv(socket_, packet.data(), packet.size(), 0));
  if (length <= 0) {
    throw std::runtime_error("the other process has ended");
  }
  return {packet.begin() + 1, packet.begin() + length};
}

void Channel::send_card(const Card& card) const {
  for (const std::string& part :
       {card.device, card.iface, card.endpoint, std::to_string(card.memory.address), card.memory.key}) {
    say(part);
  }
}

Card Channel::receive_card() const { return {hear(), hear(), hear(), {std::stoull(hear()), hear()}}; }

Endpoint& Channel::connect(Node& node) const {
  if (node.has(UCT_IFACE_FLAG_CONNECT_TO_IFACE)) {
    send_card(node.card());
    return node.endpoint(receive_card());
  }
  Endpoint& endpoint = node.endpoint();
  send_card(endpoint.card());
  endpoint.connect(receive_card());
  say("connected");
  hear();
  return endpoint;
}

Process::Process(const std::vector<std::string>& command, const Settings& settings, int socket) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) {
    arguments.push_back(const_cast<char*>(word.c_str()));
  }
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const Owned<posix_spawn_file_actions_t, posix_spawn_file_actions_destroy> owner(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output_.path().c_str(),
                                   O_WRONLY | O_CREAT | O_APPEND, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  if (socket >= 0) {
    posix_spawn_file_actions_adddup2(&actions, socket, kParentSocket);
  }
  const Environment environment(settings);
  const int error = posix_spawnp(&pid_, arguments.front(), &actions, nullptr, arguments.data(), environ);
  if (error != 0) {
    throw std::system_error(error, std::generic_category(), command.front());
  }
}

Process::~Process() { kill(); }

bool Process::running() {
  int status = 0;
  if (!outcome_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    outcome_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return !outcome_;
}

int Process::wait() {
  await("a process to end", [&] { return !running(); });
  return *outcome_;
}

void Process::kill() {
  if (running()) {
    ::kill(pid_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
    outcome_ = 128 + SIGKILL;
  }
}

void Process::stop() const {
  ::kill(pid_, SIGSTOP);
  siginfo_t ignored{};
  TEMP_FAILURE_RETRY(waitid(P_PID, pid_, &ignored, WSTOPPED | WEXITED | WNOWAIT));
}

void Process::resume() const { ::kill(pid_, SIGCONT); }

Child::Child(const std::string& transport, const Settings& settings, Body body)
    : Child(transport, settings, body, socket_pair()) {}

Child::Child(const std::string& transport, Settings settings, Body body, std::pair<int, int> sockets)
    : Channel(sockets.first, transport),
      Process({program_invocation_name, std::string(kChildOption), transport,
               std::to_string(reinterpret_cast<uintptr_t>(body) - origin())},
              with_child_defaults(std::move(settings)), sockets.second) {
  close(sockets.second);
}

bool Child::run_body(std::span<char*> arguments) {
  if (arguments.size() != 4 || arguments[1] != kChildOption) {
    return false;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  (void)setvbuf(stdout, nullptr, _IOLBF, 0);
  reinterpret_cast<Body>(origin() + std::stoull(arguments[3]))(Channel(kParentSocket, arguments[2]));
  return true;
}

void echo(const Channel& parent) {
  Node node(parent.transport());
  const Endpoint& endpoint = parent.connect(node);
  while (!parent.has_spoken()) {
    for (const std::string& message : std::exchange(node.inbox, {})) {
      std::ranges::copy(message, node.memory().at(0));
      with_resources([&] { return endpoint.try_post({.kind = Kind::kAmBcopy, .length = message.size()}); });
    }
    if (!progress()) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
}

}  // namespace belfry::test
