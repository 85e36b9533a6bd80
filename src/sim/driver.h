// The kernel's side of the verbs: ib_uverbs and mlx5_ib. A refusal is a std::system_error with the kernel's
// errno.
#pragma once

#include "sim/adapter.h"
#include "sim/command.h"
#include "sim/ioctl.h"

namespace belfry::sim {

// A ConnectX-6's limits.
inline constexpr uint32_t kMaxQueueEntries = 1U << 15;
inline constexpr uint32_t kMaxSrqEntries = kMaxQueueEntries - 1;
inline constexpr uint32_t kMaxCqEntries = (1U << 22) - 1;
inline constexpr uint32_t kMaxReceiveWqeSize = 512;
inline constexpr uint32_t kMaxSendWqeSize = 1024;
inline constexpr uint32_t kMaxSges = 30;
inline constexpr uint32_t kCompletionVectors = 8;

// One open /dev/infiniband/uverbsN.
class DeviceFile {
 public:
  DeviceFile(Adapter& adapter, int fd, unsigned device) : adapter_(adapter), fd_(fd), device_(device) {}
  DeviceFile(const DeviceFile&) = delete;
  DeviceFile& operator=(const DeviceFile&) = delete;
  ~DeviceFile();

  // Returns the descriptor of a new completion channel, or -1.
  int execute(Command& command);
  void control(const Ioctl& call);

  Context* context() const { return context_.get(); }

 private:
  void open_context(Command& command);

  Adapter& adapter_;
  int fd_;
  unsigned device_;
  std::unique_ptr<Context> context_;
};

struct Call {
  Adapter& adapter;
  Context& context;
  Command& command;
};

// device_commands.cc
void query_device(const Call& call);
void query_port(const Call& call);
void register_memory(const Call& call);
void reregister_memory(const Call& call);
void create_address_handle(const Call& call);
void check_address(const Port& port, bool global, unsigned source_gid, const Gid* destination);

// queue_commands.cc
int create_channel(const Call& call);
void create_cq(const Call& call);
void resize_cq(const Call& call);
void destroy_cq(const Call& call);
void create_srq(const Call& call);
void modify_srq(const Call& call);
void query_srq(const Call& call);
void destroy_srq(const Call& call);

// qp_commands.cc
void create_qp(const Call& call);
void query_qp(const Call& call);
void destroy_qp(const Call& call);
void unplug_qp(Adapter& adapter, QueuePair& qp);

// modify_qp.cc
void modify_qp(const Call& call);
void change_state(Adapter& adapter, QueuePair& qp, const ib_uverbs_modify_qp& request);

}  // namespace belfry::sim
