// Other processes: peers that can be killed or stopped, bodies that abort, and the `belfry` command.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "transport/harness/node.h"

namespace belfry::test {

// Either end of the socket between a test and its child. Waiting on it progresses this thread's nodes.
class Channel {
 public:
  Channel(int socket, std::string transport) : socket_(socket), transport_(std::move(transport)) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  const std::string& transport() const { return transport_; }

  void say(std::string_view words) const;
  bool has_spoken() const;
  std::string hear() const;
  // Without progress, as an application that computes.
  std::string hear_blocking() const;

  void send_card(const Card& card) const;
  Card receive_card() const;
  // Both sides call it, and get an endpoint to the other.
  Endpoint& connect(Node& node) const;

 private:
  int socket_;
  std::string transport_;
};

// Its output is captured. It is killed when its owner goes away.
class Process {
 public:
  explicit Process(const std::vector<std::string>& command, const Settings& settings = {}, int socket = -1);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  Text output() const { return Text(read_file(output_.path())); }
  bool running();
  // Waits, with progress. As a shell reports it: the exit status, or 128 plus the signal.
  int wait();
  void kill();
  void stop() const;
  void resume() const;

 private:
  TemporaryFile output_;
  pid_t pid_;
  std::optional<int> outcome_;
};

// This program again, which runs `body` and no test. It exits with 0 if no expectation in `body` failed.
// Its simulator steps by itself, as a real adapter does.
class Child : public Channel, public Process {
 public:
  using Body = void (*)(const Channel& parent);

  Child(const std::string& transport, const Settings& settings, Body body);

  // In a child, runs its body and returns true.
  static bool run_body(std::span<char*> arguments);

 private:
  Child(const std::string& transport, Settings settings, Body body, std::pair<int, int> sockets);
};

// A body that connects, returns every message to its sender, and ends when the parent speaks.
void echo(const Channel& parent);

}  // namespace belfry::test
