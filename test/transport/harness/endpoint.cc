#include "transport/harness/endpoint.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "transport/harness/node.h"

namespace belfry::test {
namespace {

// An operation with its offsets resolved.
struct Call {
  uct_ep_h endpoint;
  const Operation& operation;
  std::span<char> local;
  uct_mem_h handle;
  uint64_t remote;
  uct_rkey_t key;
};

std::vector<uct_iov_t> gather_list(const Call& call, size_t skipped = 0) {
  const auto bytes = call.local.subspan(skipped);
  const size_t pieces = call.operation.pieces;
  std::vector<uct_iov_t> list;
  for (size_t piece = 0; piece < pieces; ++piece) {
    const size_t begin = bytes.size() * piece / pieces;
    const size_t end = bytes.size() * (piece + 1) / pieces;
    list.push_back({bytes.data() + begin, end - begin, call.handle, 0, 1});
  }
  return list;
}

size_t pack(void* destination, void* bytes) {
  const auto source = *static_cast<std::span<char>*>(bytes);
  std::ranges::copy(source, static_cast<char*>(destination));
  return source.size();
}

void unpack(void* destination, const void* data, size_t length) {
  std::copy_n(static_cast<const char*>(data), length, static_cast<char*>(destination));
}

ucs_status_t status_of_packing(ssize_t packed, size_t expected) {
  if (packed < 0) {
    return static_cast<ucs_status_t>(packed);
  }
  return static_cast<size_t>(packed) == expected ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED;
}

ucs_status_t post_message(Call call) {
  const Operation& op = call.operation;
  switch (op.kind) {
    case Kind::kAmShort:
      return uct_ep_am_short(call.endpoint, op.id, number_in(call.local), call.local.data() + 8,
                             op.length - 8);
    case Kind::kAmShortIov:
      return uct_ep_am_short_iov(call.endpoint, op.id, gather_list(call).data(), op.pieces);
    case Kind::kAmBcopy:
      return status_of_packing(uct_ep_am_bcopy(call.endpoint, op.id, pack, &call.local, op.flags), op.length);
    default:
      return uct_ep_am_zcopy(call.endpoint, op.id, call.local.data(), op.header,
                             gather_list(call, op.header).data(), op.pieces, op.flags, op.completion);
  }
}

ucs_status_t post_remote_access(Call call) {
  const Operation& op = call.operation;
  switch (op.kind) {
    case Kind::kPutShort:
      return uct_ep_put_short(call.endpoint, call.local.data(), op.length, call.remote, call.key);
    case Kind::kPutBcopy:
      return status_of_packing(uct_ep_put_bcopy(call.endpoint, pack, &call.local, call.remote, call.key),
                               op.length);
    case Kind::kPutZcopy:
      return uct_ep_put_zcopy(call.endpoint, gather_list(call).data(), op.pieces, call.remote, call.key,
                              op.completion);
    case Kind::kGetBcopy:
      return uct_ep_get_bcopy(call.endpoint, unpack, call.local.data(), op.length, call.remote, call.key,
                              op.completion);
    default:
      return uct_ep_get_zcopy(call.endpoint, gather_list(call).data(), op.pieces, call.remote, call.key,
                              op.completion);
  }
}

template <typename Word>
ucs_status_t post_atomic(const Call& call, auto post, auto fetch, auto compare_swap) {
  const Operation& op = call.operation;
  auto* result = reinterpret_cast<Word*>(call.local.data());
  if (op.kind == Kind::kAtomicPost) {
    return post(call.endpoint, op.atomic, op.value, call.remote, call.key);
  }
  if (op.atomic == UCT_ATOMIC_OP_CSWAP) {
    return compare_swap(call.endpoint, op.compare, op.value, call.remote, call.key, result, op.completion);
  }
  return fetch(call.endpoint, op.atomic, op.value, result, call.remote, call.key, op.completion);
}

ucs_status_t finish(ucs_status_t posted, const Completion& completion) {
  return posted == UCS_INPROGRESS ? await(completion) : posted;
}

}  // namespace

std::string describe(const Operation& operation) {
  static constexpr std::array kKinds{"am_short",  "am_short_iov", "am_bcopy",    "am_zcopy",
                                     "put_short", "put_bcopy",    "put_zcopy",   "get_bcopy",
                                     "get_zcopy", "atomic_post",  "atomic_fetch"};
  static constexpr std::array kAtomics{" add", " and", " or", " xor", " swap", " cswap"};
  return std::string(kKinds.at(static_cast<size_t>(operation.kind))) +
         (operation.kind >= Kind::kAtomicPost ? kAtomics.at(operation.atomic) : "") + " of " +
         std::to_string(operation.length) + " bytes in " + std::to_string(operation.pieces) + " pieces";
}

Limits limits_of(const uct_iface_attr_t& attributes, Kind kind) {
  const auto& cap = attributes.cap;
  switch (kind) {
    case Kind::kAmShort:
      return {8, cap.am.max_short, 1};
    case Kind::kAmShortIov:
      return {0, cap.am.max_short, cap.am.max_iov};
    case Kind::kAmBcopy:
      return {0, cap.am.max_bcopy, 1};
    case Kind::kAmZcopy:
      return {cap.am.min_zcopy, cap.am.max_zcopy, cap.am.max_iov};
    case Kind::kPutShort:
      return {0, cap.put.max_short, 1};
    case Kind::kPutBcopy:
      return {0, cap.put.max_bcopy, 1};
    case Kind::kPutZcopy:
      return {cap.put.min_zcopy, cap.put.max_zcopy, cap.put.max_iov};
    case Kind::kGetBcopy:
      return {0, cap.get.max_bcopy, 1};
    case Kind::kGetZcopy:
      return {cap.get.min_zcopy, cap.get.max_zcopy, cap.get.max_iov};
    default:
      return {4, 8, 1};
  }
}

std::vector<Kind> transfers_of(const uct_iface_attr_t& attributes) {
  std::vector<Kind> kinds{Kind::kAmShort, Kind::kAmShortIov, Kind::kAmBcopy, Kind::kAmZcopy};
  if ((attributes.cap.flags & UCT_IFACE_FLAG_GET_ZCOPY) != 0) {
    kinds.insert(kinds.end(),
                 {Kind::kPutShort, Kind::kPutBcopy, Kind::kPutZcopy, Kind::kGetBcopy, Kind::kGetZcopy});
  }
  return kinds;
}

uint64_t number_in(std::span<const char> message) {
  uint64_t number = 0;
  std::copy_n(message.data(), std::min(sizeof(number), message.size()), reinterpret_cast<char*>(&number));
  return number;
}

std::vector<uint64_t> numbers_below(uint64_t end) {
  std::vector<uint64_t> numbers(end);
  std::ranges::iota(numbers, 0);
  return numbers;
}

Endpoint::Endpoint(Node& node, const Card* peer) : node_(node) {
  uct_ep_params_t params{};
  params.field_mask = UCT_EP_PARAM_FIELD_IFACE;
  params.iface = node.iface();
  if (peer != nullptr) {
    params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
    params.dev_addr = peer->device_address();
    params.iface_addr = peer->iface_address();
    target_.emplace(node.domain(), peer->memory);
  }
  uct_ep_h handle = nullptr;
  check(uct_ep_create(&params, &handle), "uct_ep_create");
  handle_.reset(handle);
}

Card Endpoint::card() const {
  Card card = node_.card();
  card.endpoint.resize(node_.attributes().ep_addr_len);
  check(uct_ep_get_address(get(), reinterpret_cast<uct_ep_addr_t*>(card.endpoint.data())),
        "uct_ep_get_address");
  return card;
}

void Endpoint::connect(const Card& peer) {
  check(uct_ep_connect_to_ep(get(), peer.device_address(), peer.endpoint_address()), "uct_ep_connect_to_ep");
  target_.emplace(node_.domain(), peer.memory);
}

std::vector<uct_pending_req_t*> Endpoint::purge() const {
  std::vector<uct_pending_req_t*> purged;
  uct_ep_pending_purge(
      get(),
      [](uct_pending_req_t* request, void* list) {
        static_cast<std::vector<uct_pending_req_t*>*>(list)->push_back(request);
      },
      &purged);
  return purged;
}

void Endpoint::destroy() {
  if (handle_) {
    purge();
    handle_.reset();
  }
}

ucs_status_t Endpoint::try_post(const Operation& operation) const {
  const Region& region = operation.region != nullptr ? *operation.region : node_.memory();
  const Target& target = operation.target != nullptr ? *operation.target : target_.value();
  const Call call{.endpoint = get(),
                  .operation = operation,
                  .local = {region.at(operation.local), operation.length},
                  .handle = region.handle(),
                  .remote = target.address() + operation.remote,
                  .key = target.key()};
  if (is_message(operation.kind)) {
    return post_message(call);
  }
  if (operation.kind < Kind::kAtomicPost) {
    return post_remote_access(call);
  }
  const uct_iface_ops_t& ops = node_.iface()->ops;
  return operation.length == sizeof(uint32_t)
             ? post_atomic<uint32_t>(call, ops.ep_atomic32_post, ops.ep_atomic32_fetch, ops.ep_atomic_cswap32)
             : post_atomic<uint64_t>(call, ops.ep_atomic64_post, ops.ep_atomic64_fetch,
                                     ops.ep_atomic_cswap64);
}

ucs_status_t Endpoint::post(const Operation& operation) const {
  const ucs_status_t status = with_resources([&] { return try_post(operation); });
  return status < UCS_OK ? check(status, describe(operation)) : status;
}

ucs_status_t Endpoint::complete(Operation operation) const {
  operation.completion = &node_.completion();
  return finish(with_resources([&] { return try_post(operation); }), *operation.completion);
}

ucs_status_t Endpoint::try_send() {
  const ucs_status_t status = uct_ep_am_short(get(), kMessageId, sent_, "", 0);
  sent_ += status == UCS_OK ? 1 : 0;
  return status;
}

void Endpoint::send(size_t count) {
  for (; count > 0; --count) {
    check(with_resources([&] { return try_send(); }), "uct_ep_am_short");
  }
}

void Endpoint::fill() {
  ucs_status_t status = UCS_OK;
  while (status == UCS_OK) {
    status = try_send();
  }
  if (status != UCS_ERR_NO_RESOURCE) {
    check(status, "uct_ep_am_short");
  }
}

void Endpoint::use_up_credits() {
  for (uint64_t before = UINT64_MAX; before != sent(); flush()) {
    before = sent();
    fill();
  }
}

ucs_status_t Endpoint::flush(unsigned flags) const {
  Completion& completion = node_.completion();
  return finish(with_resources([&] { return uct_ep_flush(get(), flags, &completion); }), completion);
}

}  // namespace belfry::test
