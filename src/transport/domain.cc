#include "transport/domain.h"

#include <fmt/core.h>
#include <unistd.h>

#include "diag/event.h"
#include "diag/report.h"
#include "transport/base/mailbox.h"
#include "transport/memory/remote_key.h"
#include "transport/report/verdict.h"
#include "ucx/boundary.h"

namespace belfry::transport {
namespace {

// A whole page, since the kernel may keep what is registered out of a forked child.
void* new_blank_page() {
  void* page = verbs::created(std::aligned_alloc(getpagesize(), getpagesize()), "allocating a page");
  return std::memset(page, 0, getpagesize());
}

}  // namespace

Domain::Domain(const std::string& name, const DomainConfig& config)
    : device_(name),
      log_mask_(config.log_mask),
      report_file_(config.report_file),
      counters_file_(config.counters),
      freezes_on_error_(config.freeze_on_error != 0),
      blank_page_(new_blank_page()),
      cache_(config.registration_cache != 0 ? ucx::RegistrationCache::create(*this) : nullptr),
      event_handler_(device_.context()->async_fd, [this] { collect_events(); }) {
  if (ucx::logs(UCS_LOG_LEVEL_DEBUG)) {
    const ibv_device_attr& attributes = device_.attributes();
    ucx::log(UCS_LOG_LEVEL_DEBUG,
             fmt::format("opened {}: part {:#x}, firmware {}, {} ports, atomics {}, masked atomics {}, "
                         "registration cache {}",
                         name, attributes.vendor_part_id, attributes.fw_ver, attributes.phys_port_cnt,
                         device_.has_atomics(), device_.has_masked_atomics(), cache_ != nullptr));
  }
}

std::vector<std::string> Domain::usable_ports() const {
  std::vector<std::string> names;
  for (uint8_t port = 1; port <= device_.attributes().phys_port_cnt; ++port) {
    const ibv_port_attr attributes = verbs::query_port(device_, port);
    const bool is_active = attributes.state == IBV_PORT_ACTIVE;
    // An Ethernet port is active even while its interface is down and it has no address.
    ibv_gid_entry first{};
    const bool has_gid =
        is_active && (ibv_query_gid_ex(device_.context(), port, 0, &first, 0) == 0 ||
                      !verbs::read_gid_table(device_.context(), port, attributes.gid_tbl_len).empty());
    if (has_gid) {
      names.push_back(fmt::format("{}:{}", name(), port));
    } else {
      ucx::log(UCS_LOG_LEVEL_DEBUG,
               fmt::format("skipping {}:{}: {}", name(), port,
                           is_active ? "it has no GID" : ibv_port_state_str(attributes.state)));
    }
  }
  return names;
}

uint8_t Domain::port_number(std::string_view port_name) const {
  for (uint8_t port = 1; port <= device_.attributes().phys_port_cnt; ++port) {
    if (port_name == fmt::format("{}:{}", name(), port)) {
      return port;
    }
  }
  throw ucx::StatusError(UCS_ERR_NO_DEVICE, fmt::format("{} has no such port", name()));
}

uint32_t Domain::flush_key() {
  const std::scoped_lock lock(mutex_);
  if (!flush_region_) {
    flush_region_.reset(verbs::created(
        ibv_reg_mr_iova(device_.pd(), blank_page_.get(), sizeof(uint64_t), 0, IBV_ACCESS_REMOTE_READ),
        "ibv_reg_mr"));
  }
  return flush_region_->rkey;
}

void Domain::add_listener(Mailbox& mailbox) {
  const std::scoped_lock lock(mutex_);
  listeners_.push_back(&mailbox);
}

void Domain::remove_listener(Mailbox& mailbox) {
  const std::scoped_lock lock(mutex_);
  std::erase(listeners_, &mailbox);
}

void Domain::collect_events() noexcept {
  const std::scoped_lock lock(mutex_);
  ibv_async_event event{};
  while (ibv_get_async_event(device_.context(), &event) == 0) {
    ucx::guarded(name(), [&] { route(event); });
    // Until now the event's object could not be destroyed, nor therefore its mailbox.
    ibv_ack_async_event(&event);
  }
}

void Domain::route(const ibv_async_event& event) {
  const diag::EventInfo& info = diag::event_info(event.event_type);
  const auto type = static_cast<uint8_t>(event.event_type);
  ucs_log_level_t level = log_level_of(info.level, UCS_LOG_LEVEL_DIAG);
  uint32_t number = 0;
  void* owner = nullptr;
  switch (info.subject) {
    case diag::Subject::kQp:
      number = event.element.qp->qp_num;
      owner = event.element.qp->qp_context;
      // The endpoint's report tells of it, and reports are limited in number.
      level = info.fatal ? UCS_LOG_LEVEL_DEBUG : level;
      break;
    case diag::Subject::kCq:
      owner = event.element.cq->cq_context;
      break;
    case diag::Subject::kSrq:
      owner = event.element.srq->srq_context;
      break;
    case diag::Subject::kPort:
      number = event.element.port_num;
      break;
    default:
      break;
  }
  if (ucx::logs(level)) {
    ucx::log(level, diag::event_line(name(), type, number));
  }
  if (owner != nullptr && (info.fatal || type == IBV_EVENT_QP_LAST_WQE_REACHED)) {
    static_cast<Mailbox*>(owner)->post({.type = type, .qpn = number});
  } else if (info.subject == diag::Subject::kDevice && info.fatal) {
    for (Mailbox* listener : listeners_) {
      listener->post({.type = type, .qpn = 0});
    }
  }
}

ucs_linear_func_t Domain::registration_cost() const {
  // UCX's own figures for a cache lookup, and for pinning.
  return cache_ ? ucs_linear_func_make(180e-9, 0) : ucs_linear_func_make(16e-6, 0.06e-9);
}

// A region gets every right that its pages allow, whatever the flags ask: UCP's cache hands one registration
// to later callers who need more.
void* Domain::pin(void* address, size_t length, bool writable) {
  const unsigned write_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                (device_.has_atomics() ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  return new Registration(device_, address, length, IBV_ACCESS_REMOTE_READ | (writable ? write_rights : 0));
}

void Domain::unpin(void* registration) noexcept {
  const std::unique_ptr<Registration> ended(static_cast<Registration*>(registration));
  if (ended->is_revoked) {
    const std::scoped_lock lock(revoked_mutex_);
    revoked_.add(ended->surrender(), static_cast<std::byte*>(blank_page_.get()) + sizeof(uint64_t));
  }
}

uct_mem_h Domain::register_memory(void* address, size_t length, unsigned flags) {
  auto handle = std::make_unique<MemoryHandle>();
  const auto acquire = [&](bool writable) {
    return cache_ ? cache_->acquire(address, length, writable)
                  : ucx::RegistrationCache::Use{.entry = nullptr,
                                                .registration = pin(address, length, writable)};
  };
  constexpr unsigned kWrites =
      UCT_MD_MEM_ACCESS_LOCAL_WRITE | UCT_MD_MEM_ACCESS_REMOTE_PUT | UCT_MD_MEM_ACCESS_REMOTE_ATOMIC;
  ucx::RegistrationCache::Use use{};
  try {
    use = acquire(true);
  } catch (const std::system_error& error) {
    if (error.code().value() != EFAULT || (flags & kWrites) != 0) {
      throw;
    }
    use = acquire(false);
  }
  handle->registration = static_cast<Registration*>(use.registration);
  handle->lkey = handle->registration->lkey();
  handle->cache_entry = use.entry;
  return handle.release();
}

void Domain::deregister(uct_mem_h memory, uct_completion_t* invalidated) {
  const std::unique_ptr<MemoryHandle> handle(static_cast<MemoryHandle*>(memory));
  if (invalidated != nullptr) {
    handle->registration->is_revoked = true;
  }
  if (handle->cache_entry != nullptr) {
    cache_->release(handle->cache_entry, invalidated);
    return;
  }
  unpin(handle->registration);
  if (invalidated != nullptr) {
    ucx::complete(invalidated, UCS_OK);
  }
}

void Domain::pack_key(uct_mem_h memory, void* buffer) const {
  const Registration& registration = *MemoryHandle::of(memory).registration;
  pack_remote_key(registration.region(), registration.access(), buffer);
}

}  // namespace belfry::transport
