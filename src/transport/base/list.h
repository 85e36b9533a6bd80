// A doubly linked list of objects that carry their own links, so that joining one never allocates.
#pragma once

namespace belfry::transport {

// An object is in at most one list per Tag, and leaves it when it is destroyed.
template <typename Tag>
class Hook {
 public:
  Hook() = default;
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;
  ~Hook() { unlink(); }

  bool is_linked() const { return next_ != this; }

  void unlink() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    next_ = previous_ = this;
  }

 private:
  template <typename, typename>
  friend class List;

  void link_before(Hook& successor) {
    next_ = &successor;
    previous_ = successor.previous_;
    previous_->next_ = successor.previous_ = this;
  }

  Hook* next_ = this;
  Hook* previous_ = this;
};

template <typename T, typename Tag>
class List {
 public:
  bool empty() const { return !head_.is_linked(); }
  T& front() const { return static_cast<T&>(*head_.next_); }

  // Both take the object out of the list that it was in.
  void push_back(T& object) {
    hook(object).unlink();
    hook(object).link_before(head_);
  }
  void push_front(T& object) {
    hook(object).unlink();
    hook(object).link_before(*head_.next_);
  }

  T& pop_front() {
    T& object = front();
    hook(object).unlink();
    return object;
  }

  void append(List& other) {
    if (!other.empty()) {
      Hook<Tag>* first = other.head_.next_;
      Hook<Tag>* last = other.head_.previous_;
      other.head_.next_ = other.head_.previous_ = &other.head_;
      first->previous_ = head_.previous_;
      head_.previous_->next_ = first;
      last->next_ = &head_;
      head_.previous_ = last;
    }
  }

  // Visits each present member once. `visit` may change the list at will; a member stays unless it is moved.
  template <typename Visit>
  void for_each(Visit visit) {
    List unvisited;
    unvisited.append(*this);
    while (!unvisited.empty()) {
      T& object = unvisited.front();
      push_back(object);
      visit(object);
    }
  }

 private:
  static Hook<Tag>& hook(T& object) { return object; }

  Hook<Tag> head_;
};

}  // namespace belfry::transport
