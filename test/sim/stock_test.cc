// Data through whichever of stock UCX's transports UCX_TLS names. They decide what the hardware does.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <ucp/api/ucp.h>

#include <chrono>
#include <numeric>
#include <vector>

namespace {

uint64_t counter(const char* name) {
  return reinterpret_cast<uint64_t (*)(const char*)>(dlsym(RTLD_DEFAULT, "belfry_sim_counter"))(name);
}

// A worker that is connected to itself, and memory that it can reach that way.
class Stock : public testing::Test {
 protected:
  void SetUp() override {
    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES;
    features.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
    ASSERT_EQ(ucp_init(&features, nullptr, &context), UCS_OK);
    const ucp_worker_params_t plain{};
    ASSERT_EQ(ucp_worker_create(context, &plain, &worker), UCS_OK);

    ucp_address_t* address = nullptr;
    size_t size = 0;
    ASSERT_EQ(ucp_worker_get_address(worker, &address, &size), UCS_OK);
    ucp_ep_params_t peer{};
    peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    peer.address = address;
    ASSERT_EQ(ucp_ep_create(worker, &peer, &ep), UCS_OK);
    ucp_worker_release_address(worker, address);

    ucp_mem_map_params_t range{};
    range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    range.address = remote.data();
    range.length = remote.size() * sizeof(uint64_t);
    ASSERT_EQ(ucp_mem_map(context, &range, &region), UCS_OK);
    void* packed = nullptr;
    ASSERT_EQ(ucp_rkey_pack(context, region, &packed, &size), UCS_OK);
    ASSERT_EQ(ucp_ep_rkey_unpack(ep, packed, &rkey), UCS_OK);
    ucp_rkey_buffer_release(packed);
  }

  void TearDown() override {
    if (rkey != nullptr) {
      ucp_rkey_destroy(rkey);
      wait(ucp_ep_close_nbx(ep, &no_options));
      ucp_worker_destroy(worker);
      ucp_mem_unmap(context, region);
      ucp_cleanup(context);
    }
  }

  void wait(ucs_status_ptr_t request) const {
    ASSERT_FALSE(UCS_PTR_IS_ERR(request));
    if (request != nullptr) {
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
      while (ucp_request_check_status(request) == UCS_INPROGRESS &&
             std::chrono::steady_clock::now() < deadline) {
        ucp_worker_progress(worker);
      }
      ASSERT_EQ(ucp_request_check_status(request), UCS_OK);
      ucp_request_free(request);
    }
  }

  uint64_t remote_address() const { return reinterpret_cast<uintptr_t>(remote.data()); }

  // `reply` is also the value that a compare-swap stores.
  template <typename T>
  void expect_atomic(ucp_atomic_op_t operation, T operand, T reply, T result) {
    T& target = *reinterpret_cast<T*>(remote.data());
    const T old = target;
    ucp_request_param_t options{};
    options.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    options.datatype = ucp_dt_make_contig(sizeof(T));
    options.reply_buffer = &reply;
    wait(ucp_atomic_op_nbx(ep, operation, &operand, 1, remote_address(), rkey, &options));
    EXPECT_EQ(reply, old) << operation;
    EXPECT_EQ(target, result) << operation;
  }

  template <typename T>
  void expect_atomics() {
    constexpr T kTop = T{0x81} << (8 * sizeof(T) - 8);
    remote[0] = 0;
    expect_atomic<T>(UCP_ATOMIC_OP_SWAP, kTop | 0xff, 0, kTop | 0xff);
    expect_atomic<T>(UCP_ATOMIC_OP_ADD, 0x1001, 0, kTop | 0x1100);
    expect_atomic<T>(UCP_ATOMIC_OP_OR, 0x0303, 0, kTop | 0x1303);
    expect_atomic<T>(UCP_ATOMIC_OP_XOR, 0x0106, 0, kTop | 0x1205);
    expect_atomic<T>(UCP_ATOMIC_OP_AND, kTop | 0x0ff0, 0, kTop | 0x0200);
    expect_atomic<T>(UCP_ATOMIC_OP_CSWAP, 0x0200, 7, kTop | 0x0200);
    expect_atomic<T>(UCP_ATOMIC_OP_CSWAP, kTop | 0x0200, 7, 7);
  }

  const ucp_request_param_t no_options{};
  std::vector<uint64_t> remote = std::vector<uint64_t>(1 << 16);
  ucp_context_h context = nullptr;
  ucp_worker_h worker = nullptr;
  ucp_ep_h ep = nullptr;
  ucp_mem_h region = nullptr;
  ucp_rkey_h rkey = nullptr;
};

TEST_F(Stock, CarriesMessagesPutsAndGets) {
  const uint64_t before = counter("bytes_received");
  for (size_t words = 1; words <= remote.size(); words *= 2) {
    const size_t size = words * sizeof(uint64_t);
    std::vector<uint64_t> sent(words);
    std::vector<uint64_t> received(words);
    std::vector<uint64_t> fetched(words);
    std::ranges::iota(sent, 0x0102030405060708 * words);
    ucs_status_ptr_t receive = ucp_tag_recv_nbx(worker, received.data(), size, 0, 0, &no_options);
    wait(ucp_tag_send_nbx(ep, sent.data(), size, 0, &no_options));
    wait(receive);
    wait(ucp_put_nbx(ep, sent.data(), size, remote_address(), rkey, &no_options));
    wait(ucp_ep_flush_nbx(ep, &no_options));
    wait(ucp_get_nbx(ep, fetched.data(), size, remote_address(), rkey, &no_options));
    ASSERT_TRUE(received == sent && fetched == sent) << size;
  }
  EXPECT_GT(counter("bytes_received") - before, 3 * remote.size() * sizeof(uint64_t));
}

TEST_F(Stock, CarriesMaskedAtomics) {
  const uint64_t before = counter("masked_atomic");
  expect_atomics<uint32_t>();
  expect_atomics<uint64_t>();
  EXPECT_EQ(counter("masked_atomic") - before, 11);
}

}  // namespace

#ifdef __SANITIZE_ADDRESS__
// Stock UCX copies to BlueFlame with memmove(). AddressSanitizer's goes byte by byte, which strict mode
// refuses.
extern "C" [[gnu::visibility("default")]] void* memmove(void* to, const void* from, size_t size) noexcept {
  static auto* const next = reinterpret_cast<void* (*)(void*, const void*, size_t)>(
      dlsym(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), "memmove"));
  return next(to, from, size);
}
#endif
