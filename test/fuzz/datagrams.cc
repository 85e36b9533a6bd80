// What a peer sends to a ud_belfry interface. The protocol has state, so an input is a whole conversation.
#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <set>

#include "fuzz/raw_peer.h"
#include "fuzz/targets.h"
#include "mlx5/segments.h"
#include "transport/base/header.h"
#include "transport/harness/log.h"

namespace belfry::fuzz {
namespace {

namespace header = transport::header;

// In an input, each is followed by `given` bytes, which are XORed into the payload after the stream's name.
struct [[gnu::packed]] Packet {
  enum Flag : uint8_t {
    kHasAddress = 1,  // the payload starts as the raw peer's address
    kResealed = 2,    // whose checksums are then put right
    kUnseen = 4,      // the interface does not progress, so that packets come in a batch
    kOutbound = 8,    // of a stream that the interface sends, as acknowledgements are
  };

  uint8_t flags = 0;
  uint8_t stream = 0;  // with kOutbound, how many messages the interface tries to send first
  uint32_t word = 0;
  uint16_t length = 0;
  uint8_t given = 0;
};

// An interface with queues so short that one input can fill them, a raw peer and an honest one.
class Conversation {
 public:
  Conversation() {
    for (uint8_t id = 0; id < UCT_AM_ID_MAX; ++id) {
      test::check(uct_iface_set_am_handler(node_.iface(), id, handle, this, 0), "uct_iface_set_am_handler");
    }
  }

  uint32_t inputs() const { return inputs_; }

  // Returns whether a message was delivered or acknowledged.
  bool run(std::string_view input) {
    ++inputs_;
    const size_t before = successes_;
    while (input.size() >= sizeof(Packet)) {
      const auto packet = mlx5::load<Packet>(input.data());
      const std::string_view given = input.substr(sizeof(Packet), packet.given);
      input.remove_prefix(sizeof(Packet) + given.size());
      node_.paused = (packet.flags & Packet::kUnseen) != 0;
      const uint64_t stream = name_stream(packet);
      raw_.send(packet.word, payload_of(packet, stream, given));
    }
    node_.paused = false;
    hang_up();
    const bool got_in = successes_ != before;
    carry_honest_message();
    log_.take();
    return got_in;
  }

 private:
  // It keeps the messages of odd length.
  static ucs_status_t handle(void* argument, void* data, size_t length, unsigned flags) {
    auto& self = *static_cast<Conversation*>(argument);
    require(length <= RawPeer::kMtu, "a message is longer than any peer could send");
    self.last_message_.assign(static_cast<char*>(data), length);
    ++self.successes_;
    if ((flags & UCT_CB_PARAM_FLAG_DESC) == 0 || length % 2 == 0) {
      return UCS_OK;
    }
    self.kept_.emplace_back(data, self.last_message_);
    return UCS_INPROGRESS;
  }

  uint64_t name_stream(const Packet& packet) {
    if ((packet.flags & Packet::kOutbound) == 0) {
      // No input meets another's streams. Some names differ only in high bits, to collide in a cache.
      return *inbound_
                  .insert(uint64_t{inputs_} << 32 | (packet.stream & 0xf0U) << 16 | (packet.stream & 0xfU))
                  .first;
    }
    if (!outbound_) {
      const test::Card card = raw_.card();
      const bool was_paused = std::exchange(node_.paused, false);
      outbound_.emplace(node_, &card).send();
      outbound_name_ = raw_.await_stream();
      node_.paused = was_paused;
    }
    for (unsigned i = 0; i < packet.stream % 32U; ++i) {
      if (i % 4 != 0) {
        outbound_->try_send();
      } else if (outbound_->try_post({.kind = test::Kind::kAmZcopy,
                                      .length = 100,
                                      .completion = &completions_.emplace_back(1)}) != UCS_INPROGRESS) {
        completions_.pop_back();
      }
    }
    return outbound_name_;
  }

  std::string payload_of(const Packet& packet, uint64_t stream, std::string_view given) const {
    std::string body = (packet.flags & Packet::kHasAddress) != 0 ? bytes_of(raw_.address()) : "";
    body.resize(RawPeer::kMtu);
    std::ranges::transform(given, body, body.begin(), std::bit_xor<char>());
    if ((packet.flags & Packet::kResealed) != 0) {
      const auto address = mlx5::load<transport::PeerAddress>(body.data());
      body.replace(0, sizeof(address),
                   bytes_of(transport::PeerAddress{sealed(address.queue), sealed(address.device), 0}));
    }
    return (bytes_of(stream) + body).substr(0, packet.length % (RawPeer::kMtu + 1));
  }

  // Gives back all that the input has tied up.
  void hang_up() {
    drain();
    for (const auto& [descriptor, message] : std::exchange(kept_, {})) {
      require(std::string_view(static_cast<char*>(descriptor), message.size()) == message,
              "a kept message was overwritten");
      uct_iface_release_desc(descriptor);
    }
    for (const uint64_t stream : std::exchange(inbound_, {})) {
      raw_.send(header::of(header::Kind::kClose), bytes_of(stream));
    }
    if (outbound_) {
      outbound_->flush(UCT_FLUSH_FLAG_CANCEL);
      outbound_.reset();
    }
    drain();
    for (const test::Completion& completion : completions_) {
      require(completion.calls == 1, "a send did not complete exactly once");
      successes_ += completion.status == UCS_OK ? 1 : 0;
    }
    completions_.clear();
  }

  void carry_honest_message() {
    const std::string message = bytes_of(honest_endpoint_.sent());
    last_message_.clear();
    honest_endpoint_.send();
    test::await("an honest peer's message", [&] { return !last_message_.empty(); });
    require(last_message_ == message, "an honest peer's message was lost or doubled");
    require(honest_endpoint_.flush() == UCS_OK && node_.failures.empty(), "an endpoint has failed");
  }

  static void drain() {
    while (test::progress()) {
    }
  }

  test::Log log_;
  std::deque<test::Completion> completions_;
  test::Node node_{"ud_belfry", {.settings = {{"UCX_IB_TX_QUEUE_LEN", "32"}, {"UCX_IB_RX_QUEUE_LEN", "32"}}}};
  test::Node honest_{"ud_belfry"};
  test::Endpoint& honest_endpoint_ = honest_.connect(node_);
  RawPeer raw_{node_};
  std::set<uint64_t> inbound_;
  std::optional<test::Endpoint> outbound_;
  uint64_t outbound_name_ = 0;
  std::vector<std::pair<void*, std::string>> kept_;
  std::string last_message_;
  size_t successes_ = 0;
  uint32_t inputs_ = 0;
};

std::vector<std::string> conversation_seeds() {
  using header::Kind;
  constexpr uint16_t kName = sizeof(uint64_t);
  const auto packet = [](uint8_t flags, uint8_t stream, uint32_t psn, uint32_t word, uint16_t length) {
    return bytes_of(Packet{flags, stream, psn << header::kPsnShift | word, length, 2}) + std::string(2, '\0');
  };
  const auto open = [&](uint8_t stream) {
    return packet(Packet::kHasAddress | Packet::kResealed, stream, 0, header::of(Kind::kOpen),
                  kName + sizeof(transport::PeerAddress));
  };
  std::string past_a_gap = open(0);
  for (uint32_t psn = 70; psn > 0; --psn) {
    past_a_gap += packet(0, 0, psn, 1, 20);
  }
  return {
      open(0) + packet(0, 0, 1, 7, 20) + packet(0, 0, 2, header::kRequest, 101) + packet(0, 0, 2, 7, 20) +
          packet(0, 0, 0, header::of(Kind::kPoll), kName) + packet(0, 0, 0, header::of(Kind::kClose), kName),
      open(0x01) + open(0x11) + packet(Packet::kUnseen, 0x01, 2, 3, 1000) +
          packet(Packet::kUnseen, 0x11, 1, 3, 9) + packet(0, 0x01, 1, header::kFragment | 3, 1024),
      past_a_gap,
      packet(Packet::kOutbound, 20, 3, header::of(Kind::kAck) | 2 << header::kGapShift, kName) +
          packet(Packet::kOutbound, 0, 3, header::of(Kind::kBusy), kName) +
          packet(Packet::kOutbound, 5, 10, header::of(Kind::kAck), kName),
  };
}

}  // namespace

Target datagram_target() {
  // Opening an interface costs as much as many inputs, and closing one after them is worth trying too.
  constexpr uint32_t kInputsPerInterface = 1000;
  const auto run = [conversation = std::make_shared<std::optional<Conversation>>()](std::string_view input) {
    if (!*conversation || (*conversation)->inputs() == kInputsPerInterface) {
      conversation->emplace();
    }
    return (*conversation)->run(input);
  };
  return {"datagrams", run, conversation_seeds()};
}

}  // namespace belfry::fuzz
