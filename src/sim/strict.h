// Strict mode: checks the doorbell protocol store by store, and is then the only source of doorbells.
#pragma once

#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "sim/context.h"
#include "sim/write_trap.h"

namespace belfry::sim {

class Adapter;

class Strict final : WriteTrap::Listener {
 public:
  Strict(Adapter& adapter, Lock& lock) : adapter_(adapter), trap_(lock, *this) {}

  void watch(QueuePair& qp);
  void restart(const QueuePair& qp);
  void unwatch(const QueuePair& qp);
  void forget(const Context& context);

  // Before each step.
  void audit();

 private:
  using Block = std::array<std::byte, mlx5::kBlockSize>;

  struct Queue {
    QueuePair* qp;
    std::vector<Block> copy;  // of each block, from when the record passed it
    uint16_t recorded = 0;
    uint16_t audited = 0;
    uint16_t released = 0;  // a CQE has told the driver that the blocks before it are free
  };

  // Half a register. It is filled with a pattern, so the words that the program has written stand out.
  struct Buffer {
    const Context* context;
    const DoorbellPage* owner;
    std::span<uint64_t> words;  // in our own mapping
    uint64_t doorbell;
    std::thread::id writer;
    bool had_last_wqe = false;
  };

  void before_write(uintptr_t address) override;
  void after_write(uintptr_t address) override;

  void read_record(Queue& queue);
  static void check_unchanged(Queue& queue, uint16_t first, std::string_view complaint);
  static void release_completed(Queue& queue);
  Queue* find_queue(uint64_t doorbell);
  void ring(Buffer& buffer);
  void inspect(uintptr_t address);
  void finish(uintptr_t address);
  void finish_own_writes();

  Adapter& adapter_;
  std::map<uintptr_t, Queue> queues_;    // by the address of the send record
  std::map<uintptr_t, Buffer> buffers_;  // by the program's address
  std::set<Queue*> busy_;
  std::set<uintptr_t> written_;
  WriteTrap trap_;
};

}  // namespace belfry::sim
