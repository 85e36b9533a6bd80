#include "transport/memory/pool.h"

#include <fmt/core.h>

#include <algorithm>

#include "transport/domain.h"
#include "ucx/boundary.h"

namespace belfry::transport {
namespace {

constexpr size_t kLargestChunk = size_t{8} << 20;

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace

Pool::Chunk::~Chunk() {
  registration.reset();
  if (memory.address != nullptr) {
    uct_mem_free(&memory);
  }
}

Pool::Pool(const Domain& domain, std::vector<uct_alloc_method_t> methods, const Shape& shape)
    : domain_(domain),
      methods_(std::move(methods)),
      shape_(shape),
      item_size_(round_up(shape.data_offset + shape.data_size, shape.alignment)) {
  grow(std::min(shape.first_count, shape.max_count));
}

bool Pool::count_or_grow(unsigned count) noexcept {
  unsigned missing = count;
  for (const PoolItem* item = free_; item != nullptr && missing > 0; item = item->next) {
    --missing;
  }
  if (missing == 0 || shape_.max_count - count_ < missing) {
    return missing == 0;
  }
  const size_t doubled = std::min({count_, kLargestChunk / item_size_, shape_.max_count - count_});
  if (ucx::guarded(
          shape_.name, [&] { grow(std::max<size_t>(doubled, missing)); }, UCS_LOG_LEVEL_WARN) != UCS_OK) {
    shape_.max_count = count_;
    return false;
  }
  return true;
}

void Pool::grow(size_t count) {
  std::list<Chunk> added(1);
  Chunk& chunk = added.front();
  chunk.memory = allocate(count * item_size_ + shape_.alignment);
  const auto start = reinterpret_cast<uintptr_t>(chunk.memory.address);
  const uintptr_t first = round_up(start, shape_.alignment);
  // A huge page holds more than was asked for.
  count = std::min((start + chunk.memory.length - first) / item_size_, shape_.max_count - count_);
  // All of it: libibverbs' fork protection cannot cover part of a huge page, and then fails the registration.
  chunk.registration.emplace(domain_.device(), chunk.memory.address, chunk.memory.length,
                             IBV_ACCESS_LOCAL_WRITE);
  for (size_t i = count; i-- > 0;) {
    const uintptr_t item = first + i * item_size_;
    const mlx5::DataSegment segment{.length = mlx5::Be32(shape_.data_size),
                                    .lkey = chunk.registration->lkey(),
                                    .address = mlx5::Be64(item + shape_.data_offset)};
    put(*new (reinterpret_cast<void*>(item)) PoolItem{.next = nullptr, .home = this, .segment = segment});
  }
  count_ += count;
  chunks_.splice(chunks_.end(), added);
}

uct_allocated_memory_t Pool::allocate(size_t bytes) const {
  uct_mem_alloc_params_t params{};
  params.field_mask = UCT_MEM_ALLOC_PARAM_FIELD_NAME;
  params.name = shape_.name;
  for (const uct_alloc_method_t method : methods_) {
    uct_allocated_memory_t memory{};
    const bool worked =
        method != UCT_ALLOC_METHOD_MD && uct_mem_alloc(bytes, &method, 1, &params, &memory) == UCS_OK;
    if (domain_.shows(Topic::kAlloc, UCS_LOG_LEVEL_DEBUG)) {
      ucx::log(UCS_LOG_LEVEL_DEBUG, fmt::format("alloc {} bytes for {} on {} by {}: {}", bytes, shape_.name,
                                                domain_.name(), ucx::abi::uct_alloc_method_names[method],
                                                worked ? "done" : "not available, falling back"));
    }
    if (worked) {
      return memory;
    }
  }
  throw std::bad_alloc();
}

}  // namespace belfry::transport
