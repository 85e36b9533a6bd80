#include "verbs/dc_probe.h"

#include "verbs/queue_pair.h"
#include "verbs/queues.h"

namespace belfry::verbs {

bool takes_dc(const Device& device, uint8_t port_number) {
  if (!device.is_known_model()) {
    return false;
  }
  // Other failures, such as the locked-memory limit, are left for an interface to report.
  try {
    const Port port(device, port_number, {});
    const CqHandle cq(created(ibv_create_cq(device.context(), 1, nullptr, nullptr, 0), "ibv_create_cq"));
    const SharedReceiveQueue srq(device, 1, nullptr);
    // A target reaches the firmware only as it becomes ready, which this takes it to.
    const QpSetup setup{.port = &port, .pd = device.pd(), .cq = cq.get(), .srq = srq.get()};
    const QueuePair target(QpKind::kDcTarget, setup);
  } catch (const std::system_error& error) {
    const int code = error.code().value();
    return code != EOPNOTSUPP && code != EINVAL && code != EREMOTEIO;
  } catch (const std::invalid_argument&) {
    return true;  // the port needs one of the user's settings
  }
  return true;
}

}  // namespace belfry::verbs
