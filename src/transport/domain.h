// The memory domain: one open device, its registrations and its async events.
#pragma once

#include <mutex>

#include "transport/memory/registration.h"
#include "transport/memory/revoked_keys.h"
#include "transport/settings.h"
#include "ucx/async.h"
#include "ucx/component.h"
#include "ucx/log.h"
#include "ucx/registration_cache.h"

namespace belfry::transport {

class Mailbox;

class Domain final : public ucx::MemoryDomain, private ucx::RegistrationCache::Source {
 public:
  Domain(const std::string& name, const DomainConfig& config);

  static Domain& of(uct_md_h handle) { return static_cast<Domain&>(MemoryDomain::of(handle)); }

  const verbs::Device& device() const { return device_; }
  // Names such as mlx5_0:1.
  std::vector<std::string> usable_ports() const;
  uint8_t port_number(std::string_view port_name) const;

  bool shows(Topic topic, ucs_log_level_t level) const {
    return ucx::logs(level) && (log_mask_ >> static_cast<unsigned>(topic) & 1) != 0;
  }
  const std::string& report_file() const { return report_file_; }
  const std::string& counters_file() const { return counters_file_; }
  bool freezes_on_error() const { return freezes_on_error_; }

  // A peer that reads address 0 under this key pushes its earlier writes into our memory.
  uint32_t flush_key();

  // Events about the whole device go to every mailbox that listens.
  void add_listener(Mailbox& mailbox);
  void remove_listener(Mailbox& mailbox);
  // Hands out the async events that have come. Any thread may.
  void collect_events() noexcept;

  const std::string& name() const override { return device_.name(); }
  std::string pci_address() const override { return device_.pci_address(); }
  ucs_linear_func_t registration_cost() const override;
  uct_mem_h register_memory(void* address, size_t length, unsigned flags) override;
  void deregister(uct_mem_h memory, uct_completion_t* invalidated) override;
  void pack_key(uct_mem_h memory, void* buffer) const override;

 private:
  void* pin(void* address, size_t length, bool writable) override;
  void unpin(void* registration) noexcept override;
  void route(const ibv_async_event& event);

  verbs::Device device_;
  unsigned log_mask_;
  std::string report_file_;
  std::string counters_file_;
  bool freezes_on_error_;
  verbs::Owner<void, std::free> blank_page_;  // for keys that need memory, but none that matters

  std::mutex revoked_mutex_;  // apart, since the cache calls from within any of its own calls
  RevokedKeys revoked_;

  std::mutex mutex_;  // for the rest
  verbs::MemoryRegion flush_region_;
  std::vector<Mailbox*> listeners_;
  std::unique_ptr<ucx::RegistrationCache> cache_;
  ucx::AsyncHandler event_handler_;
};

}  // namespace belfry::transport
