#include "sim/rig.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <chrono>
#include <random>
#include <thread>
#include <utility>

namespace belfry::sim_test {
namespace {

using namespace std::chrono_literals;

template <typename Function>
Function* exported(const char* name) {
  void* found = dlsym(RTLD_DEFAULT, name);
  if (found == nullptr) {
    throw std::runtime_error("this test runs only on the simulator");
  }
  return reinterpret_cast<Function*>(found);
}

void check(int error) {
  if (error != 0) {
    throw std::system_error(error, std::generic_category());
  }
}

ibv_context* open_device(int index) {
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(&count),
                                                                  ibv_free_device_list);
  errno = ENODEV;
  for (ibv_device* device : std::span(list.get(), count)) {
    if (device->name == "mlx5_" + std::to_string(index)) {
      return ibv_open_device(device);
    }
  }
  return nullptr;
}

std::vector<uint8_t> make_bytes(size_t size, unsigned seed) {
  std::vector<uint8_t> bytes(size);
  std::minstd_rand random(seed);
  for (uint8_t& byte : bytes) {
    byte = seed == 0 ? 0 : random() >> 8;
  }
  return bytes;
}

ibv_cq* create_cq(const Device& device, int entries, ibv_comp_channel* channel, uint16_t entry_size) {
  ibv_cq_init_attr_ex attributes{};
  attributes.cqe = entries;
  attributes.channel = channel;
  mlx5dv_cq_init_attr direct{MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, 0, 0, entry_size};
  return ibv_cq_ex_to_cq(mlx5dv_create_cq(device.context.get(), &attributes, &direct));
}

ibv_srq* create_srq(const Device& device, uint32_t entries) {
  ibv_srq_init_attr attributes{nullptr, {entries, 1, 0}};
  return ibv_create_srq(device.pd.get(), &attributes);
}

ibv_qp* create_qp(const Device& device, const QpOptions& options, const Cq& cq) {
  const Kind kind = options.kind;
  ibv_qp_init_attr_ex attributes{};
  attributes.send_cq = attributes.recv_cq = cq.cq.get();
  attributes.srq = options.srq != nullptr ? options.srq->srq.get() : nullptr;
  const uint32_t receives = options.srq != nullptr || kind == Kind::kDci ? 0 : options.depth;
  attributes.cap = {options.depth, receives, 3, receives == 0 ? 0U : 3U, 200};
  attributes.qp_type = kind == Kind::kRc ? IBV_QPT_RC : kind == Kind::kUd ? IBV_QPT_UD : IBV_QPT_DRIVER;
  attributes.sq_sig_all = options.signals_all ? 1 : 0;
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
  attributes.pd = options.pd != nullptr ? options.pd : device.pd.get();
  mlx5dv_qp_init_attr direct{};
  if (attributes.qp_type == IBV_QPT_DRIVER) {
    direct.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
    direct.dc_init_attr.dc_type = kind == Kind::kDci ? MLX5DV_DCTYPE_DCI : MLX5DV_DCTYPE_DCT;
    direct.dc_init_attr.dct_access_key = kind == Kind::kDct ? kDcKey : 0;
  }
  return mlx5dv_create_qp(device.context.get(), &attributes, &direct);
}

}  // namespace

int step() { return exported<int()>("belfry_sim_step")(); }
int add_fault(const std::string& spec) {
  return exported<int(const char*)>("belfry_sim_fault")(spec.c_str());
}
uint64_t counter(const char* name) { return exported<uint64_t(const char*)>("belfry_sim_counter")(name); }

void settle() {
  while (step() != 0) {
  }
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  for (unsigned idle = 0; !condition();) {
    if (std::chrono::steady_clock::now() > deadline) {
      return false;
    }
    if (idle = step() == 0 ? idle + 1 : 0; idle > 1000) {
      std::this_thread::sleep_for(100us);
    }
  }
  return true;
}

Child::Child(Settings settings, const std::function<void()>& body) : pid_((std::fflush(nullptr), fork())) {
  if (pid_ != 0) {
    return;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const auto& [name, value] : settings) {
    setenv((std::string("BELFRY_SIM_") + name).c_str(), value.c_str(), 1);
  }
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  std::exit(testing::Test::HasFailure() ? 1 : 0);
}

Child::~Child() {
  if (pid_ > 0) {
    signal(SIGKILL);
    wait();
  }
}

void Child::signal(int number) const {
  kill(pid_, number);
  if (number == SIGSTOP) {
    waitpid(pid_, nullptr, WUNTRACED);
  }
}

int Child::wait() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void isolated(Settings settings, const std::function<void()>& body) {
  EXPECT_EQ(Child(settings, body).wait(), 0);
}

void SimTest::TearDown() { add_fault("clear"); }

Device::Device(int index)
    : context(own(open_device(index), ibv_close_device)),
      pd(own(ibv_alloc_pd(context.get()), ibv_dealloc_pd)) {
  fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
}

std::optional<ibv_event_type> Device::next_event() const {
  ibv_async_event event{};
  if (ibv_get_async_event(context.get(), &event) != 0) {
    return std::nullopt;
  }
  ibv_ack_async_event(&event);
  return event.event_type;
}

std::vector<ibv_event_type> Device::events() const {
  settle();
  std::vector<ibv_event_type> all;
  while (const auto event = next_event()) {
    all.push_back(*event);
  }
  return all;
}

ibv_ah_attr Device::address(uint8_t port, uint8_t gid_index) const {
  ibv_port_attr attributes{};
  check(ibv_query_port(context.get(), port, &attributes));
  ibv_ah_attr address{};
  address.dlid = attributes.lid;
  address.is_global = attributes.link_layer == IBV_LINK_LAYER_ETHERNET ? 1 : 0;
  address.grh.sgid_index = gid_index;
  address.grh.hop_limit = 64;
  address.port_num = 1;
  check(ibv_query_gid(context.get(), port, gid_index, &address.grh.dgid));
  return address;
}

Memory::Memory(const Device& device, size_t size, unsigned seed, int access)
    : bytes(make_bytes(size, seed)),
      mr(own(ibv_reg_mr(device.pd.get(), bytes.data(), size, access), ibv_dereg_mr)) {}

Cq::Cq(const Device& device, int entries, ibv_comp_channel* channel, uint16_t entry_size)
    : cq(own(create_cq(device, entries, channel, entry_size), ibv_destroy_cq)) {}

std::optional<ibv_wc> Cq::poll() const {
  ibv_wc completion{};
  return ibv_poll_cq(cq.get(), 1, &completion) == 1 ? std::optional(completion) : std::nullopt;
}

ibv_wc Cq::next() const {
  std::optional<ibv_wc> completion;
  eventually([&] { return (completion = poll()).has_value(); });
  if (!completion) {
    throw std::runtime_error("no completion came");
  }
  return *completion;
}

Srq::Srq(const Device& device, uint32_t entries) : srq(own(create_srq(device, entries), ibv_destroy_srq)) {}

void Srq::post(ibv_sge buffer, uint64_t id) const {
  ibv_recv_wr request{id, nullptr, &buffer, 1};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_srq_recv(srq.get(), &request, &refused));
}

Request rdma(ibv_wr_opcode opcode, ibv_sge local, const Memory& remote, size_t offset) {
  return {.opcode = opcode, .local = {local}, .remote = remote.address(offset), .rkey = remote.mr->rkey};
}

Qp::Qp(const Device& device, const QpOptions& chosen)
    : options(chosen),
      own_cq(chosen.cq != nullptr ? std::nullopt : std::optional<Cq>(device)),
      qp(own(create_qp(device, options, cq()), ibv_destroy_qp)) {}

ibv_qp_state Qp::state() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  check(ibv_query_qp(qp.get(), &attributes, IBV_QP_STATE, &initial));
  return attributes.qp_state;
}

int Qp::move_to(ibv_qp_state state) const {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  return ibv_modify_qp(qp.get(), &attributes, IBV_QP_STATE);
}

void Qp::start(const ibv_ah_attr& peer, uint32_t peer_qpn, ibv_qp_state last) const {
  ibv_qp_attr attributes{};
  attributes.port_num = options.port;
  attributes.pkey_index = options.pkey_index;
  attributes.qp_access_flags = options.access;
  attributes.qkey = kQkey;
  attributes.ah_attr = peer;
  attributes.ah_attr.port_num = options.port;
  attributes.dest_qp_num = peer_qpn;
  attributes.path_mtu = options.mtu;
  attributes.rq_psn = attributes.sq_psn = 0xfffff0;
  attributes.max_dest_rd_atomic = attributes.max_rd_atomic = 4;
  attributes.min_rnr_timer = 1;
  attributes.timeout = options.timeout;
  attributes.retry_cnt = options.retries;
  attributes.rnr_retry = options.rnr_retries;

  constexpr int kPlace = IBV_QP_PORT | IBV_QP_PKEY_INDEX;
  constexpr int kTarget = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER;
  constexpr int kSending =
      IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  const std::vector<std::vector<int>> masks{
      {kPlace | IBV_QP_ACCESS_FLAGS, kTarget | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC,
       kSending},
      {kPlace | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN},
      {kPlace, IBV_QP_PATH_MTU, kSending},
      {kPlace | IBV_QP_ACCESS_FLAGS, kTarget}};
  for (const int mask : masks[static_cast<size_t>(options.kind)]) {
    attributes.qp_state = static_cast<ibv_qp_state>(attributes.qp_state + 1);
    if (attributes.qp_state <= last) {
      check(ibv_modify_qp(qp.get(), &attributes, IBV_QP_STATE | mask));
    }
  }
}

void Qp::post(Request request) const {
  ibv_send_wr work{};
  work.wr_id = request.id;
  work.sg_list = request.local.data();
  work.num_sge = static_cast<int>(request.local.size());
  work.opcode = request.opcode;
  work.send_flags = request.flags;
  work.imm_data = request.immediate;
  if (request.ah != nullptr) {
    work.wr.ud = {request.ah, request.qpn, request.qkey};
  } else if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    work.wr.atomic = {request.remote, request.operand, request.swap, request.rkey};
  } else {
    work.wr.rdma = {request.remote, request.rkey};
  }
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(qp.get(), &work, &refused));
}

void Qp::post_receive(std::vector<ibv_sge> buffers, uint64_t id) const {
  ibv_recv_wr request{id, nullptr, buffers.data(), static_cast<int>(buffers.size())};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(qp.get(), &request, &refused));
}

ibv_wc Qp::run(const Request& request) const {
  post(request);
  return cq().next();
}

Pair::Pair(const Device& device, const QpOptions& first, const QpOptions& second)
    : a(device, first), b(device, second) {
  a.start(device.address(second.port), b.number());
  b.start(device.address(first.port), a.number());
}

}  // namespace belfry::sim_test
