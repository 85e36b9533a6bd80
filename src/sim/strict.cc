#include "sim/strict.h"

#include <fmt/format.h>

#include <algorithm>

#include "sim/adapter.h"
#include "sim/text.h"

namespace belfry::sim {
namespace {

constexpr uint64_t kUnwritten = 0x9d3c'51e7'a46b'f208;
constexpr size_t kWordsPerBlock = mlx5::kBlockSize / sizeof(uint64_t);
constexpr uint64_t kMostReports = 20;

void complain(uint32_t qpn, uint16_t index, std::string_view complaint) {
  if (++counters.strict_violations <= kMostReports) {
    tell_user(fmt::format("strict: QP {:#x} wqe[{}]: {}", qpn, index, complaint));
  }
}

mlx5::ControlSegment control_of(uint64_t doorbell) {
  return std::bit_cast<mlx5::ControlSegment>(std::array<uint64_t, 2>{doorbell, 0});
}

bool is_written(uint64_t word) { return word != kUnwritten; }

}  // namespace

void Strict::watch(QueuePair& qp) {
  for (size_t index = 0; index < kBuffersPerPage; ++index) {
    const uintptr_t address = qp.doorbell->program_address() + kFirstBuffer + index * kBlueFlameBuffer;
    if (!buffers_.contains(address)) {
      const std::span words = qp.doorbell->buffer(index);
      std::ranges::fill(words, kUnwritten);
      buffers_[address] = {&qp.context, qp.doorbell, words, kUnwritten, {}};
      trap_.watch(address);
    }
    // A driver that takes over a register cannot know whose turn it is.
    buffers_[address].had_last_wqe = false;
  }
  queues_[qp.send_record.address()] = {&qp, {}};
  trap_.watch(qp.send_record.address());
}

void Strict::restart(const QueuePair& qp) {
  finish_own_writes();
  if (const auto found = queues_.find(qp.send_record.address()); found != queues_.end()) {
    found->second.recorded = found->second.audited = found->second.released = 0;
  }
}

void Strict::unwatch(const QueuePair& qp) {
  if (auto entry = queues_.extract(qp.send_record.address())) {
    busy_.erase(&entry.mapped());
    trap_.unwatch(entry.key());
  }
}

void Strict::forget(const Context& context) {
  std::erase_if(buffers_, [&](const auto& entry) {
    if (entry.second.context == &context) {
      written_.erase(entry.first);
      trap_.forget(entry.first);
    }
    return entry.second.context == &context;
  });
}

void Strict::release_completed(Queue& queue) {
  const QueuePair& qp = *queue.qp;
  const SendQueue copy{.buffer = queue.copy[0].data(), .blocks = qp.sends.blocks};
  while (queue.audited != qp.sends.completed) {
    const bool signalled = (copy.control(queue.audited).flags & mlx5::kSignalled) != 0;
    queue.audited = copy.after(queue.audited, qp.sends.completed);
    queue.released = signalled || !qp.is_sending() ? queue.audited : queue.released;
  }
}

void Strict::read_record(Queue& queue) {
  const QueuePair& qp = *queue.qp;
  const SendQueue& sends = qp.sends;
  const uint16_t end = qp.send_record.load();
  if (qp.state < IBV_QPS_RTS || end == queue.recorded) {
    return;
  }
  queue.copy.resize(sends.blocks);  // only now, so that a QP that never sends costs no memory
  release_completed(queue);
  const uint16_t first = std::exchange(queue.recorded, end);
  if (static_cast<uint16_t>(end - queue.released) > sends.blocks) {
    complain(qp.qpn, first, "its slot was reused before a CQE had released it");
  }
  for (uint16_t index = first; index != end; index = sends.after(index, end)) {
    const mlx5::ControlSegment& control = sends.control(index);
    if (control.index() != index || control.qpn() != qp.qpn ||
        mlx5::blocks_for(control.segments()) > static_cast<uint16_t>(end - index)) {
      complain(qp.qpn, index, "the doorbell record was written before the WQE was complete");
      break;
    }
  }
  for (uint16_t index = first; index != end; ++index) {
    std::memcpy(queue.copy[index % sends.blocks].data(), sends.block(index), mlx5::kBlockSize);
  }
  busy_.insert(&queue);
}

void Strict::check_unchanged(Queue& queue, uint16_t first, std::string_view complaint) {
  const SendQueue& sends = queue.qp->sends;
  for (uint16_t index = first; index != queue.recorded; ++index) {
    Block& copy = queue.copy[index % sends.blocks];
    if (std::memcmp(copy.data(), sends.block(index), copy.size()) != 0) {
      complain(queue.qp->qpn, index, complaint);
      std::memcpy(copy.data(), sends.block(index), copy.size());
    }
  }
}

Strict::Queue* Strict::find_queue(uint64_t doorbell) {
  const QueuePair* qp = adapter_.network.find_qp(control_of(doorbell).qpn());
  const auto found = qp == nullptr ? queues_.end() : queues_.find(qp->send_record.address());
  return found == queues_.end() ? nullptr : &found->second;
}

void Strict::ring(Buffer& buffer) {
  ++counters.doorbells;
  buffer.doorbell = buffer.words[0];
  const mlx5::ControlSegment control = control_of(buffer.doorbell);
  Queue* queue = find_queue(buffer.doorbell);
  if (queue == nullptr || queue->qp->doorbell != buffer.owner) {
    complain(control.qpn(), control.index(), "the doorbell names no QP of this page");
    return;
  }
  QueuePair& qp = *queue->qp;
  if (qp.state < IBV_QPS_RTS) {
    return;
  }
  read_record(*queue);
  if (static_cast<uint16_t>(queue->recorded - 1 - control.index()) >= qp.sends.blocks) {
    complain(qp.qpn, control.index(), "the doorbell was rung before the doorbell record was written");
  } else if (std::memcmp(&buffer.doorbell, qp.sends.block(control.index()), sizeof(buffer.doorbell)) != 0) {
    complain(qp.qpn, control.index(), "the doorbell differs from the WQE in the ring");
  }
  check_unchanged(*queue, qp.sends.rung, "the WQE was changed after the doorbell record was written");
  adapter_.ring(qp);
}

// Takes note of what a buffer holds now.
void Strict::inspect(uintptr_t address) {
  Buffer& buffer = buffers_.at(address);
  if (std::ranges::none_of(buffer.words, is_written)) {
    return;
  }
  written_.insert(address);
  if (buffer.words[0] != buffer.doorbell) {
    ring(buffer);
  }
}

// The program has moved on, so the buffer holds a whole doorbell or BlueFlame copy.
void Strict::finish(uintptr_t address) {
  if (written_.erase(address) == 0) {
    return;
  }
  Buffer& buffer = buffers_.at(address);
  const std::span<uint64_t> words = buffer.words;
  const mlx5::ControlSegment control = control_of(words[0]);
  const auto written = static_cast<size_t>(std::count_if(words.begin(), words.end(), is_written));
  const Queue* queue = find_queue(words[0]);
  const bool is_copy = written > 1 || !is_written(words[0]);
  if (is_copy) {
    ++counters.blueflames;
    const size_t blocks = mlx5::blocks_for(control.segments());
    const auto differs = [&](size_t block) {
      const Block& original = queue->copy[(control.index() + block) % queue->copy.size()];
      return std::memcmp(original.data(), &words[block * kWordsPerBlock], original.size()) != 0;
    };
    const bool is_whole =
        written == blocks * kWordsPerBlock && std::all_of(words.begin(), words.begin() + written, is_written);
    bool is_equal = queue == nullptr || !queue->copy.empty();
    for (size_t block = 0; is_whole && is_equal && queue != nullptr && block < blocks; ++block) {
      is_equal &= !differs(block);
    }
    const std::string_view complaint = !buffer.owner->has_blueflame()
                                           ? "a WQE was copied to a register without BlueFlame"
                                       : !is_whole ? "the BlueFlame copy is not the WQE's whole blocks"
                                       : !is_equal ? "the BlueFlame copy differs from the WQE in the ring"
                                       : buffer.had_last_wqe ? "the BlueFlame buffer was used twice in a row"
                                                             : "";
    if (!complaint.empty()) {
      complain(control.qpn(), control.index(), complaint);
    }
  }
  buffer.had_last_wqe = is_copy;
  buffers_.at(address ^ kBlueFlameBuffer).had_last_wqe = false;
  std::ranges::fill(words, kUnwritten);
  buffer.doorbell = kUnwritten;
  buffer.writer = {};
}

void Strict::finish_own_writes() {
  for (auto next = written_.begin(); next != written_.end();) {
    if (const uintptr_t address = *next++; buffers_.at(address).writer == std::this_thread::get_id()) {
      finish(address);
    }
  }
}

void Strict::before_write(uintptr_t address) {
  const uintptr_t start = address / kBlueFlameBuffer * kBlueFlameBuffer;
  const auto found = buffers_.find(start);
  if (found == buffers_.end()) {
    finish_own_writes();
    return;
  }
  finish(start ^ kBlueFlameBuffer);
  if (is_written(found->second.words[(address - start) / sizeof(uint64_t)])) {
    finish(start);
  }
  found->second.writer = std::this_thread::get_id();
}

void Strict::after_write(uintptr_t address) {
  // A store may begin a word before the send record and cover it.
  for (auto queue = queues_.lower_bound(address); queue != queues_.end() && queue->first < address + 8;
       ++queue) {
    read_record(queue->second);
  }
  // All the page's buffers, for the stores of other threads that slipped through.
  const uintptr_t page = address / page_size() * page_size();
  for (auto buffer = buffers_.lower_bound(page);
       buffer != buffers_.end() && buffer->first < page + page_size(); ++buffer) {
    inspect(buffer->first);
  }
}

void Strict::audit() {
  finish_own_writes();
  std::erase_if(busy_, [](Queue* queue) {
    const QueuePair& qp = *queue->qp;
    if (qp.is_sending()) {
      check_unchanged(*queue, qp.sends.completed, "the WQE was overwritten before it had completed");
    }
    release_completed(*queue);
    return qp.sends.completed == queue->recorded;
  });
}

}  // namespace belfry::sim
