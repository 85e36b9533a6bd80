// Registered memory in items of one size. It grows with the load, and never shrinks.
#pragma once

#include <uct/api/uct.h>

#include <list>
#include <optional>
#include <vector>

#include "mlx5/wqe.h"
#include "transport/memory/registration.h"

namespace belfry::transport {

class Domain;
class Pool;

// The start of every item.
struct PoolItem {
  PoolItem* next;
  Pool* home;
  mlx5::DataSegment segment;  // of what the adapter reads or writes in it
};

class Pool {
 public:
  struct Shape {
    const char* name;
    size_t data_offset;
    size_t data_size;
    size_t alignment = 64;
    size_t first_count;
    size_t max_count = SIZE_MAX;
  };

  // `methods` are UCX's, in the order to try them.
  Pool(const Domain& domain, std::vector<uct_alloc_method_t> methods, const Shape& shape);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() = default;

  bool has_free() const { return free_ != nullptr; }

  // Grows if it must. After memory has run out once, which is logged, the pool makes do with what it has.
  bool reserve(unsigned count) noexcept { return (count == 1 && has_free()) || count_or_grow(count); }

  // Only after has_free() or reserve().
  template <typename T>
  [[gnu::always_inline]] T& take() {
    PoolItem* item = free_;
    free_ = item->next;
    return static_cast<T&>(*item);
  }

  [[gnu::always_inline]] void put(PoolItem& item) {
    item.next = free_;
    free_ = &item;
  }

  // `last_link` is the `next` of the chain's last item.
  void put_chain(PoolItem& first, PoolItem*& last_link) {
    last_link = free_;
    free_ = &first;
  }

 private:
  struct Chunk {
    Chunk() = default;
    Chunk(const Chunk&) = delete;
    Chunk& operator=(const Chunk&) = delete;
    ~Chunk();

    uct_allocated_memory_t memory{};
    std::optional<Registration> registration;
  };

  bool count_or_grow(unsigned count) noexcept;
  void grow(size_t count);
  uct_allocated_memory_t allocate(size_t bytes) const;

  PoolItem* free_ = nullptr;
  const Domain& domain_;
  std::vector<uct_alloc_method_t> methods_;
  Shape shape_;
  size_t item_size_;
  size_t count_ = 0;
  std::list<Chunk> chunks_;
};

}  // namespace belfry::transport
