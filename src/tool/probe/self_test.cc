#include "tool/probe/self_test.h"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace belfry::tool {
namespace {

constexpr uint8_t kId = Loopback::kMessageId;
constexpr size_t kHeader = sizeof(uint64_t);
constexpr size_t kBurst = 5000;  // several times round every ring
constexpr int kWakeUpMilliseconds = 20'000;

void expect(bool condition, const std::string& otherwise) {
  if (!condition) {
    throw std::runtime_error(otherwise);
  }
}

size_t pack(void* destination, void* source) {
  const Bytes bytes = *static_cast<Bytes*>(source);
  std::memcpy(destination, bytes.data(), bytes.size());
  return bytes.size();
}

void unpack(void* destination, const void* source, size_t length) {
  std::memcpy(destination, source, length);
}

ucs_status_t status_of(ssize_t length) { return length < 0 ? static_cast<ucs_status_t>(length) : UCS_OK; }

class Tester {
 public:
  explicit Tester(Loopback& loopback) : loopback_(loopback) {}

  unsigned run() {
    test_messages();
    test_writes();
    test_reads();
    test_atomics<uint32_t>(cap_.atomic32);
    test_atomics<uint64_t>(cap_.atomic64);
    attempt(UCT_IFACE_FLAG_AM_SHORT, "a burst of messages", [&] { test_burst(); });
    attempt(UCT_IFACE_FLAG_EP_CHECK, "ep_check",
            [&] { finish([&](auto* done) { return uct_ep_check(ep_, 0, done); }); });
    attempt(UCT_IFACE_FLAG_AM_SHORT, "waking up", [&] { test_wake_up(); });
    return tried_;
  }

 private:
  enum class Kind { kMessage, kWrite, kRead };
  // Moves the start of one buffer, of this length, to the start of the other or to the message handler.
  using Transfer = std::function<ucs_status_t(size_t length, uct_completion_t* done)>;

  void attempt(uint64_t capability, const std::string& name, const std::function<void()>& test) try {
    if ((cap_.flags & capability) == capability) {
      test();
      ++tried_;
    }
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(name + ": " + error.what());
  }

  void finish(const std::function<ucs_status_t(uct_completion_t*)>& operation) {
    require(loopback_.complete(operation), "it failed");
    require(loopback_.complete([&](auto* done) { return uct_ep_flush(ep_, 0, done); }), "its flush failed");
  }

  // Both buffers get bytes that they never had, so that stale data cannot pass for new.
  void scramble(size_t length) {
    for (const Bytes bytes : {local_.bytes, remote_.bytes}) {
      std::ranges::generate(bytes.first(length),
                            [&] { return (noise_ = noise_ * 1664525 + 1013904223) >> 24; });
    }
  }

  void transfer_once(Kind kind, size_t length, const Transfer& transfer) {
    const size_t watched = length + kHeader;  // nothing after the data may change
    scramble(watched);
    const Bytes source = (kind == Kind::kRead ? remote_ : local_).bytes;
    const Bytes target = (kind == Kind::kRead ? local_ : remote_).bytes.first(watched);
    std::vector<uint8_t> expected(source.begin(), source.begin() + length);
    if (kind != Kind::kMessage) {
      expected.insert(expected.end(), target.begin() + length, target.end());
    }
    finish([&](auto* done) { return transfer(length, done); });
    if (kind == Kind::kMessage) {
      loopback_.progress_until([&] { return !loopback_.messages().empty(); }, "the message");
    }
    const bool right = kind == Kind::kMessage
                           ? std::exchange(loopback_.messages(), {}) == std::vector(1, expected)
                           : std::ranges::equal(target, expected);
    expect(right, fmt::format("{} bytes arrived wrong", length));
  }

  void test_transfer(uint64_t capability, const char* name, Kind kind, size_t longest,
                     const Transfer& transfer) {
    attempt(capability, name, [&] {
      longest = std::min(longest, Loopback::kBufferSize - kHeader);
      for (size_t length = 2 * kHeader; length < longest; length = 3 * length + 1) {
        transfer_once(kind, length, transfer);
      }
      transfer_once(kind, longest, transfer);
    });
  }

  void test_messages() {
    uint8_t* data = local_.bytes.data();
    test_transfer(
        UCT_IFACE_FLAG_AM_SHORT, "am_short", Kind::kMessage, cap_.am.max_short, [&](size_t length, auto*) {
          return uct_ep_am_short(ep_, kId, word<uint64_t>(local_), data + kHeader, length - kHeader);
        });
    test_transfer(UCT_IFACE_FLAG_AM_SHORT, "am_short_iov", Kind::kMessage, cap_.am.max_short,
                  [&](size_t length, auto*) {
                    const std::array pieces{local_.iov(0, 3), local_.iov(3, length - 3)};
                    return uct_ep_am_short_iov(ep_, kId, pieces.data(), pieces.size());
                  });
    test_transfer(UCT_IFACE_FLAG_AM_BCOPY, "am_bcopy", Kind::kMessage, cap_.am.max_bcopy,
                  [&](size_t length, auto*) {
                    Bytes bytes(data, length);
                    return status_of(uct_ep_am_bcopy(ep_, kId, pack, &bytes, 0));
                  });
    test_transfer(UCT_IFACE_FLAG_AM_ZCOPY, "am_zcopy", Kind::kMessage, cap_.am.max_zcopy,
                  [&](size_t length, auto* done) {
                    const uct_iov_t piece = local_.iov(kHeader, length - kHeader);
                    return uct_ep_am_zcopy(ep_, kId, data, kHeader, &piece, 1, 0, done);
                  });
  }

  void test_writes() {
    test_transfer(UCT_IFACE_FLAG_PUT_SHORT, "put_short", Kind::kWrite, cap_.put.max_short,
                  [&](size_t length, auto*) {
                    return uct_ep_put_short(ep_, local_.bytes.data(), length, address_, key_);
                  });
    test_transfer(UCT_IFACE_FLAG_PUT_BCOPY, "put_bcopy", Kind::kWrite, cap_.put.max_bcopy,
                  [&](size_t length, auto*) {
                    Bytes bytes = local_.bytes.first(length);
                    return status_of(uct_ep_put_bcopy(ep_, pack, &bytes, address_, key_));
                  });
    test_transfer(UCT_IFACE_FLAG_PUT_ZCOPY, "put_zcopy after a fence", Kind::kWrite, cap_.put.max_zcopy,
                  [&](size_t length, auto* done) {
                    require(uct_ep_fence(ep_, 0), "the fence failed");
                    const uct_iov_t piece = local_.iov(0, length);
                    return uct_ep_put_zcopy(ep_, &piece, 1, address_, key_, done);
                  });
  }

  void test_reads() {
    test_transfer(UCT_IFACE_FLAG_GET_BCOPY, "get_bcopy", Kind::kRead, cap_.get.max_bcopy,
                  [&](size_t length, auto* done) {
                    return uct_ep_get_bcopy(ep_, unpack, local_.bytes.data(), length, address_, key_, done);
                  });
    test_transfer(UCT_IFACE_FLAG_GET_ZCOPY, "get_zcopy", Kind::kRead, cap_.get.max_zcopy,
                  [&](size_t length, auto* done) {
                    const uct_iov_t piece = local_.iov(0, length);
                    return uct_ep_get_zcopy(ep_, &piece, 1, address_, key_, done);
                  });
  }

  template <typename Word>
  static Word& word(const Loopback::Buffer& buffer, size_t index = 0) {
    return reinterpret_cast<Word*>(buffer.bytes.data())[index];
  }

  // Without a place for the result, the operation is one that fetches nothing.
  template <typename Word>
  ucs_status_t post_atomic(uct_atomic_op_t op, Word compare, Word operand, Word* result,
                           uct_completion_t* done) {
    if constexpr (sizeof(Word) == 4) {
      return op == UCT_ATOMIC_OP_CSWAP
                 ? uct_ep_atomic_cswap32(ep_, compare, operand, address_, key_, result, done)
             : result ? uct_ep_atomic32_fetch(ep_, op, operand, result, address_, key_, done)
                      : uct_ep_atomic32_post(ep_, op, operand, address_, key_);
    } else {
      return op == UCT_ATOMIC_OP_CSWAP
                 ? uct_ep_atomic_cswap64(ep_, compare, operand, address_, key_, result, done)
             : result ? uct_ep_atomic64_fetch(ep_, op, operand, result, address_, key_, done)
                      : uct_ep_atomic64_post(ep_, op, operand, address_, key_);
    }
  }

  template <typename Word>
  void test_atomic(uct_atomic_op_t op, bool fetches) {
    for (const bool matches : {true, false}) {  // which matters to compare-swap alone
      scramble(2 * sizeof(Word));
      const Word before = word<Word>(remote_);
      const Word neighbour = word<Word>(remote_, 1);
      const Word operand = word<Word>(local_, 1);
      Word* result = fetches ? &word<Word>(local_) : nullptr;
      finish([&](auto* done) {
        return post_atomic<Word>(op, matches ? before : ~before, operand, result, done);
      });
      // In the order of uct_atomic_op_t.
      const std::array<Word, 6> after{before + operand, before & operand, before | operand,
                                      before ^ operand, operand,          matches ? operand : before};
      expect(word<Word>(remote_) == after.at(op) && word<Word>(remote_, 1) == neighbour,
             fmt::format("it left {:#x}, not {:#x}, or changed the next word", word<Word>(remote_),
                         after.at(op)));
      expect(!fetches || *result == before,
             fmt::format("it fetched {:#x}, not {:#x}", word<Word>(local_), before));
    }
  }

  template <typename Word>
  void test_atomics(const auto& offered) {
    constexpr std::array kNames{"add", "and", "or", "xor", "swap", "compare-swap"};
    for (size_t op = 0; op < kNames.size(); ++op) {
      for (const bool fetches : {false, true}) {
        if ((fetches ? offered.fop_flags : offered.op_flags) & UCS_BIT(op)) {
          attempt(0, fmt::format("{}-bit {}{}", 8 * sizeof(Word), fetches ? "fetching " : "", kNames.at(op)),
                  [&] { test_atomic<Word>(static_cast<uct_atomic_op_t>(op), fetches); });
        }
      }
    }
  }

  void send_number(uint64_t number) {
    require(loopback_.post([&] { return uct_ep_am_short(ep_, kId, number, nullptr, 0); }), "it failed");
  }

  void receive_numbers(size_t count) {
    loopback_.progress_until([&] { return loopback_.messages().size() >= count; }, "the messages");
    uint64_t number = 0;
    for (const std::vector<uint8_t>& message : std::exchange(loopback_.messages(), {})) {
      expect(
          number < count && message.size() == kHeader && std::memcmp(message.data(), &number, kHeader) == 0,
          fmt::format("message {} is wrong or out of order", number));
      ++number;
    }
    finish([](auto*) { return UCS_OK; });
  }

  void test_burst() {
    for (uint64_t number = 0; number < kBurst; ++number) {
      send_number(number);
    }
    receive_numbers(kBurst);
  }

  // The only check of the device's interrupts.
  void test_wake_up() {
    pollfd event{-1, POLLIN, 0};
    require(uct_iface_event_fd_get(loopback_.receiver(), &event.fd), "getting the descriptor");
    const ucs_status_t armed = loopback_.post([&] {
      const ucs_status_t status = uct_iface_event_arm(loopback_.receiver(), UCT_EVENT_RECV);
      return status == UCS_ERR_BUSY ? UCS_ERR_NO_RESOURCE : status;
    });
    require(armed, "arming");
    send_number(0);
    expect(!loopback_.messages().empty() || poll(&event, 1, kWakeUpMilliseconds) == 1,
           "a message woke nobody");
    receive_numbers(1);
  }

  Loopback& loopback_;
  const decltype(uct_iface_attr_t::cap)& cap_ = loopback_.attributes().cap;
  uct_ep_h ep_ = loopback_.ep();
  Loopback::Buffer& local_ = loopback_.local();
  Loopback::Buffer& remote_ = loopback_.remote();
  uint64_t address_ = remote_.address();
  uct_rkey_t key_ = remote_.key.rkey;
  uint32_t noise_ = 1;
  unsigned tried_ = 0;
};

}  // namespace

unsigned test_operations(Loopback& loopback) { return Tester(loopback).run(); }

std::string provoke_error(Loopback& loopback) {
  const bool writes = loopback.attributes().cap.flags & UCT_IFACE_FLAG_PUT_ZCOPY;
  std::string name = writes ? "a write past the peer's memory" : "a message to a closed peer";
  const ucs_status_t expected = writes ? UCS_ERR_CONNECTION_RESET : UCS_ERR_ENDPOINT_TIMEOUT;
  const Loopback::Buffer& remote = loopback.remote();
  const uct_iov_t piece = loopback.local().iov(0, writes ? 4096 : kHeader);
  const auto send = [&](size_t overrun) {
    return loopback.complete([&](uct_completion_t* done) {
      const uint64_t address = remote.address() + remote.bytes.size() - piece.length + overrun;
      return writes ? uct_ep_put_zcopy(loopback.ep(), &piece, 1, address, remote.key.rkey, done)
                    : uct_ep_am_zcopy(loopback.ep(), kId, nullptr, 0, &piece, 1, 0, done);
    });
  };
  require(send(0), "the operation before the error");
  if (!writes) {
    loopback.close_receiver();
  }
  const ucs_status_t status = send(40);
  expect(status == expected, fmt::format("{} ended with '{}', not '{}'", name, ucs_status_string(status),
                                         ucs_status_string(expected)));
  loopback.progress_until([&] { return !loopback.errors().empty(); }, "the error handler");
  expect(loopback.errors() == std::vector{expected},
         name + " did not call the error handler once, with its status");
  return name;
}

}  // namespace belfry::tool
