// A direct-verbs driver whose every step a test takes by hand, in the right order or a wrong one.
#pragma once

#include <atomic>
#include <cstring>

#include "mlx5/cqe.h"
#include "sim/rig.h"

namespace belfry::sim_test {

using Bytes = std::vector<uint8_t>;

// Each part starts a new segment.
template <typename... Parts>
Bytes segments(const Parts&... parts) {
  Bytes bytes;
  const auto append = [&](const auto& part) {
    const size_t start = bytes.size();
    bytes.resize(start + mlx5::segments_for(sizeof(part)) * mlx5::kSegmentSize);
    std::memcpy(&bytes[start], &part, sizeof(part));
  };
  (append(parts), ...);
  return bytes;
}

inline mlx5::DataSegment data_segment(const ibv_sge& buffer) {
  return {mlx5::Be32(buffer.length), mlx5::Be32(buffer.lkey), mlx5::Be64(buffer.addr)};
}

inline mlx5::RemoteSegment remote_segment(const Memory& memory, size_t offset = 0) {
  return {mlx5::Be64(memory.address(offset)), mlx5::Be32(memory.mr->rkey), 0};
}

class RawQueue {
 public:
  explicit RawQueue(const Qp& qp) : qpn_(qp.number()) {
    mlx5dv_obj objects{};
    objects.qp = {qp.qp.get(), &qp_};
    objects.cq = {qp.cq().cq.get(), &cq_};
    mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ);
  }

  uint32_t blocks() const { return qp_.sq.wqe_cnt; }
  uint8_t* block(uint16_t index) const {
    return static_cast<uint8_t*>(qp_.sq.buf) + index % blocks() * mlx5::kBlockSize;
  }

  // Puts a WQE into the ring, and returns its blocks.
  Bytes write(mlx5::Opcode opcode, const Bytes& body = {}, uint8_t flags = mlx5::kSignalled,
              uint8_t opmod = 0) {
    const uint32_t size = 1 + body.size() / mlx5::kSegmentSize;
    Bytes wqe =
        segments(mlx5::ControlSegment{mlx5::Be32(opmod << 24 | next << 8 | static_cast<uint8_t>(opcode)),
                                      mlx5::Be32(qpn_ << 8 | size),
                                      0,
                                      {},
                                      flags,
                                      mlx5::Be32(0)});
    wqe.insert(wqe.end(), body.begin(), body.end());
    wqe.resize(mlx5::blocks_for(size) * mlx5::kBlockSize);
    for (size_t offset = 0; offset < wqe.size(); offset += mlx5::kBlockSize) {
      std::memcpy(block(next++), &wqe[offset], mlx5::kBlockSize);
    }
    return wqe;
  }

  void write_record() const { std::atomic_ref(qp_.dbrec[mlx5::kSendRecord]).store(htobe32(next)); }

  // Eight bytes are a doorbell, and more are a BlueFlame copy.
  void ring(const Bytes& wqe, size_t size = sizeof(uint64_t)) {
    auto* words = reinterpret_cast<volatile uint64_t*>(static_cast<uint8_t*>(qp_.bf.reg) + buffer);
    for (size_t word = 0; word < size / sizeof(uint64_t); ++word) {
      words[word] = reinterpret_cast<const uint64_t*>(wqe.data())[word];
    }
    buffer ^= qp_.bf.size;
  }

  void post(mlx5::Opcode opcode, const Bytes& body = {}, uint8_t flags = mlx5::kSignalled,
            uint8_t opmod = 0) {
    const Bytes wqe = write(opcode, body, flags, opmod);
    write_record();
    ring(wqe);
  }

  const mlx5::Cqe* poll() {
    auto* entry =
        static_cast<uint8_t*>(cq_.buf) + (consumed_ % cq_.cqe_cnt + 1) * cq_.cqe_size - sizeof(mlx5::Cqe);
    const auto* cqe = reinterpret_cast<const mlx5::Cqe*>(entry);
    if (cqe->opcode() == mlx5::CqeOpcode::kInvalid ||
        (cqe->opcode_owner & mlx5::kOwnerBit) != consumed_ / cq_.cqe_cnt % 2) {
      return nullptr;
    }
    cq_.dbrec[mlx5::kConsumerRecord] = htobe32(++consumed_);
    return cqe;
  }

  const mlx5::Cqe& next_cqe() {
    const mlx5::Cqe* cqe = nullptr;
    if (!eventually([&] { return (cqe = poll()) != nullptr; })) {
      throw std::runtime_error("no CQE came");
    }
    return *cqe;
  }

  // 0 for success.
  int next_syndrome() {
    const mlx5::Cqe& cqe = next_cqe();
    return cqe.is_error() ? static_cast<int>(cqe.syndrome) : 0;
  }

  uint16_t next = 0;
  uint32_t buffer = 0;

 private:
  uint32_t qpn_;
  mlx5dv_qp qp_{};
  mlx5dv_cq cq_{};
  uint32_t consumed_ = 0;
};

}  // namespace belfry::sim_test
