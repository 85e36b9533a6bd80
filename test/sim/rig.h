// Plain verbs objects with owners, for tests that run on the simulator.
#pragma once

#include <gtest/gtest.h>
#include <infiniband/mlx5dv.h>

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace belfry::sim_test {

template <typename T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

// Throws if the call that made `object` failed.
template <typename T>
Owned<T> own(T* object, int (*destroy)(T*)) {
  if (object == nullptr) {
    throw std::system_error(errno, std::generic_category());
  }
  return {object, destroy};
}

int step();
void settle();
int add_fault(const std::string& spec);
uint64_t counter(const char* name);

// Steps the adapter until `condition` holds. False after a generous deadline.
bool eventually(const std::function<bool()>& condition);

using Settings = std::initializer_list<std::pair<const char*, std::string>>;

// Runs `body` in a forked process, whose simulator starts afresh with these variables changed.
class Child {
 public:
  Child(Settings settings, const std::function<void()>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  void signal(int number) const;
  int wait();  // for the exit status, or 128 + the signal

 private:
  pid_t pid_;
};

void isolated(Settings settings, const std::function<void()>& body);

// Leaves no fault, event or object for the next test.
class SimTest : public testing::Test {
 protected:
  void TearDown() override;
};

inline constexpr int kAllAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr uint32_t kQkey = 0x1234;
inline constexpr uint64_t kDcKey = 0xdc01;

struct Device {
  explicit Device(int index = 0);

  // Acknowledged already.
  std::optional<ibv_event_type> next_event() const;
  std::vector<ibv_event_type> events() const;

  ibv_ah_attr address(uint8_t port = 1, uint8_t gid_index = 0) const;

  Owned<ibv_context> context;
  Owned<ibv_pd> pd;
};

struct Memory {
  // Filled with bytes that follow from the seed, or with zeros.
  Memory(const Device& device, size_t size, unsigned seed = 0, int access = kAllAccess);

  uint64_t address(size_t offset = 0) const { return reinterpret_cast<uintptr_t>(bytes.data()) + offset; }
  ibv_sge part(size_t offset, size_t size) const {
    return {address(offset), static_cast<uint32_t>(size), mr->lkey};
  }
  ibv_sge all() const { return part(0, bytes.size()); }
  std::vector<uint8_t> copy(size_t offset, size_t size) const {
    return {&bytes[offset], &bytes[offset] + size};
  }
  uint64_t& word(size_t index = 0) { return reinterpret_cast<uint64_t*>(bytes.data())[index]; }

  std::vector<uint8_t> bytes;
  Owned<ibv_mr> mr;
};

struct Cq {
  explicit Cq(const Device& device, int entries = 1023, ibv_comp_channel* channel = nullptr,
              uint16_t entry_size = 64);

  std::optional<ibv_wc> poll() const;
  ibv_wc next() const;  // throws after a deadline

  Owned<ibv_cq> cq;
};

struct Srq {
  explicit Srq(const Device& device, uint32_t entries = 63);
  void post(ibv_sge buffer, uint64_t id = 0) const;

  Owned<ibv_srq> srq;
};

enum class Kind { kRc, kUd, kDci, kDct };

struct QpOptions {
  Kind kind = Kind::kRc;
  const Srq* srq = nullptr;
  const Cq* cq = nullptr;  // otherwise the QP has its own
  ibv_pd* pd = nullptr;
  uint32_t depth = 64;
  bool signals_all = false;
  uint8_t port = 1;
  uint16_t pkey_index = 0;
  ibv_mtu mtu = IBV_MTU_1024;
  uint8_t timeout = 4;
  uint8_t retries = 2;
  uint8_t rnr_retries = 7;
  unsigned access = kAllAccess;
};

struct Request {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::vector<ibv_sge> local{};
  uint64_t remote = 0;
  uint32_t rkey = 0;
  unsigned flags = IBV_SEND_SIGNALED;
  uint64_t id = 0;
  uint32_t immediate = 0;
  uint64_t operand = 0;  // to add or compare
  uint64_t swap = 0;
  ibv_ah* ah = nullptr;
  uint32_t qpn = 0;
  uint32_t qkey = kQkey;
};

Request rdma(ibv_wr_opcode opcode, ibv_sge local, const Memory& remote, size_t offset = 0);

struct Qp {
  explicit Qp(const Device& device, const QpOptions& chosen = {});

  uint32_t number() const { return qp->qp_num; }
  const Cq& cq() const { return own_cq ? *own_cq : *options.cq; }
  ibv_qp_state state() const;
  int move_to(ibv_qp_state state) const;

  // From RESET to as far as its kind goes.
  void start(const ibv_ah_attr& peer, uint32_t peer_qpn = 0, ibv_qp_state last = IBV_QPS_RTS) const;

  void post(Request request) const;
  void post_receive(std::vector<ibv_sge> buffers, uint64_t id = 0) const;
  ibv_wc run(const Request& request) const;

  QpOptions options;
  std::optional<Cq> own_cq;
  Owned<ibv_qp> qp;
};

// Two connected RC QPs.
struct Pair {
  explicit Pair(const Device& device, const QpOptions& first = {}, const QpOptions& second = {});

  Qp a;
  Qp b;
};

}  // namespace belfry::sim_test
