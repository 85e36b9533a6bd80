// What an interface knows of a remote queue: stored once, however many endpoints lead there.
#pragma once

#include <atomic>
#include <unordered_map>
#include <utility>

#include "transport/address.h"

namespace belfry::transport {

struct Peer {
  mlx5::AddressVector vector{};  // ready for a WQE; unused on RC
  PeerAddress address{};
  std::atomic<uint32_t> references = 0;
};

// A counted reference in one word, for the sake of a DC endpoint's size.
class PeerRef {
 public:
  PeerRef() = default;
  explicit PeerRef(Peer* peer) : peer_(peer) {
    if (peer_ != nullptr) {
      ++peer_->references;
    }
  }
  PeerRef(const PeerRef& other) : PeerRef(other.peer_) {}
  PeerRef(PeerRef&& other) noexcept : peer_(std::exchange(other.peer_, nullptr)) {}
  PeerRef& operator=(PeerRef other) noexcept {
    std::swap(peer_, other.peer_);
    return *this;
  }
  ~PeerRef() {
    if (peer_ != nullptr) {
      --peer_->references;
    }
  }

  explicit operator bool() const { return peer_ != nullptr; }
  const Peer* get() const { return peer_; }
  const Peer* operator->() const { return peer_; }

 private:
  Peer* peer_ = nullptr;
};

class PeerTable {
 public:
  PeerTable(const verbs::Port& port, bool needs_vectors) : port_(port), needs_vectors_(needs_vectors) {}

  PeerRef find(const PeerAddress& address);
  PeerRef add(const PeerAddress& address);

 private:
  struct Hash {
    size_t operator()(const PeerAddress& address) const {
      // The key is random, and the checksum stands for the device.
      const QueueAddress& queue = address.queue;
      return (uint64_t{queue.access_key.raw()} << 32 | queue.qpn.get()) ^
             uint64_t { address.device.checksum.raw() } << 24;
    }
  };

  mlx5::AddressVector vector_to(const PeerAddress& address);

  const verbs::Port& port_;
  bool needs_vectors_;
  // Unused records stay until there are many, since resolving a RoCE address is slow.
  size_t purge_at_ = 1024;
  std::unordered_map<PeerAddress, Peer, Hash> peers_;
  verbs::RecentAnswers<mlx5::AddressVector> resolved_;
};

}  // namespace belfry::transport
