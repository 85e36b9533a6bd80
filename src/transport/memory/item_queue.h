#pragma once

#include <utility>

#include "transport/memory/pool.h"

namespace belfry::transport {

// Pool items, oldest first.
template <typename Item>
class ItemQueue {
 public:
  ItemQueue() = default;
  ItemQueue(const ItemQueue&) = delete;
  ItemQueue& operator=(const ItemQueue&) = delete;
  ~ItemQueue() = default;

  bool empty() const { return head_ == nullptr; }
  Item* front() const { return static_cast<Item*>(head_); }
  Item& back() const { return static_cast<Item&>(*reinterpret_cast<PoolItem*>(tail_)); }
  static Item* after(const Item& item) { return static_cast<Item*>(item.next); }

  [[gnu::always_inline]] void push(Item& item) {
    item.next = nullptr;
    *tail_ = &item;
    tail_ = &item.next;
  }

  // At the front when `predecessor` is null.
  void insert_after(Item* predecessor, Item& item) {
    PoolItem*& link = predecessor != nullptr ? predecessor->next : head_;
    item.next = std::exchange(link, &item);
    if (item.next == nullptr) {
      tail_ = &item.next;
    }
  }

  Item& pop() { return pop_through(*front()); }

  // Returns the first of those that it took, which stay linked.
  Item& pop_through(Item& last) {
    Item& first = *front();
    head_ = last.next;
    if (head_ == nullptr) {
      tail_ = &head_;
    }
    return first;
  }

  void append(ItemQueue& other) {
    if (!other.empty()) {
      *tail_ = std::exchange(other.head_, nullptr);
      tail_ = std::exchange(other.tail_, &other.head_);
    }
  }

 private:
  static_assert(offsetof(PoolItem, next) == 0);

  PoolItem* head_ = nullptr;
  PoolItem** tail_ = &head_;
};

}  // namespace belfry::transport
