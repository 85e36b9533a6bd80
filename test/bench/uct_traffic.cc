// Bursts of one UCT operation.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "bench/cases.h"
#include "bench/uct_operations.h"
#include "bench/uct_pair.h"

namespace belfry::bench {
namespace {

using Kind = Operation::Kind;

constexpr char kLocalFill = 'l';
constexpr char kRemoteFill = 'r';

// Does what a user does to a running process.
void set_log_level(const char* level) {
  const std::string pid = std::to_string(getpid());
  const std::array<const char*, 5> command = {"belfry", "log", pid.c_str(), level, nullptr};
  pid_t child = 0;
  int status = -1;
  if (posix_spawnp(&child, command[0], nullptr, nullptr, const_cast<char**>(command.data()), environ) != 0 ||
      waitpid(child, &status, 0) != child || status != 0) {
    throw std::runtime_error("belfry log failed");
  }
}

class Traffic {
 public:
  Traffic(Meter& meter, const Case& measured)
      : meter_(meter),
        case_(measured),
        operation_(Operation::named(measured.operation)),
        domain_(meter.transport()),
        local_(domain_, measured.size, kLocalFill),
        remote_(domain_, measured.size, kRemoteFill),
        pair_(meter, domain_),
        operands_{.local = {local_.data(), measured.size, local_.handle(), 0, 1},
                  .remote = remote_.address(),
                  .key = remote_.key(),
                  .completion = measured.completion || operation_.needs_completion ? &completion_ : nullptr},
        requests_(measured.burst) {}

  void measure() {
    if (case_.size > operation_.limit(pair_.sender().attributes())) {
      return;
    }
    pair_.connect(case_.endpoints + case_.idle);
    if (case_.traced || case_.untraced) {
      set_log_level("data");
      post_burst();
    }
    if (case_.untraced) {
      set_log_level("warn");
    }

    if (case_.pending) {
      meter_.measure(case_, {.only_windows = true}, [&] { return queue_burst(); });
    } else if (case_.reply) {
      pair_.receiver().on_message([&] { reply(); });
      meter_.measure(case_, {.sides = {Side::kReceive}, .only_windows = true}, [&] { return post_burst(); });
    } else if (operation_.kind == Kind::kMessage) {
      meter_.measure(case_, {.sides = {Side::kSend, Side::kReceive}}, [&] { return post_burst(); });
    } else {
      meter_.measure(case_, {}, [&] { return post_burst(); });
    }
    pair_.flush();
    verify();
    if (case_.traced) {
      set_log_level("warn");
    }
  }

 private:
  struct Request {
    uct_pending_req_t base;
    Traffic* traffic;
  };

  // Returns false when the transport is out of resources.
  bool post(uct_ep_h endpoint) {
    const ucs_status_t status = operation_.post(endpoint, operands_);
    if (status == UCS_ERR_NO_RESOURCE) {
      return false;
    }
    if (status == UCS_INPROGRESS) {
      completion_.count += operands_.completion != nullptr ? 1 : 0;
    } else if (status != UCS_OK) {
      error_ = status;  // this may be a callback, which must not throw
    }
    ++posted_;
    return true;
  }

  bool finished(size_t goal) {
    check(error_, "posting");
    const size_t received = pair_.receiver().received() + pair_.sender().received();
    return posted_ >= goal && completion_.count == 1 &&
           (operation_.kind != Kind::kMessage || received == posted_ + pair_.sender().endpoints());
  }

  size_t post_burst() {
    const size_t goal = posted_ + case_.burst * (case_.reply ? 2 : 1);
    size_t left = case_.burst;
    repeat_until([&] { return finished(goal); },
                 [&] {
                   meter_.window(Side::kSend, [&] {
                     for (; left > 0 && post(pair_.sender().endpoint(turn_)); --left) {
                       turn_ = turn_ + 1 == case_.endpoints ? 0 : turn_ + 1;
                     }
                   });
                   pair_.settle();
                   if (owed_ > 0) {
                     meter_.window(Side::kReceive, [&] { pay_replies(); });
                   }
                 });
    return case_.burst;
  }

  void reply() {
    ++owed_;
    pay_replies();
  }

  void pay_replies() {
    while (owed_ > 0 && post(pair_.receiver().endpoint(0))) {
      --owed_;
    }
  }

  // Uses up the endpoint's resources outside the windows, and queues a burst behind that.
  size_t queue_burst() {
    uct_ep_h endpoint = pair_.sender().endpoint(0);
    while (post(endpoint)) {
    }
    const size_t goal = posted_ + case_.burst;
    meter_.window(Side::kSend, [&] {
      for (Request& request : requests_) {
        request.traffic = this;
        request.base.func = [](uct_pending_req_t* base) {
          Traffic& traffic = *reinterpret_cast<Request*>(base)->traffic;
          return traffic.post(traffic.pair_.sender().endpoint(0)) ? UCS_OK : UCS_ERR_NO_RESOURCE;
        };
        if (const ucs_status_t status = uct_ep_pending_add(endpoint, &request.base, 0); status != UCS_OK) {
          error_ = status;
        }
      }
    });
    repeat_until([&] { return finished(goal); }, [&] { pair_.settle(); });
    return case_.burst;
  }

  void verify() const {
    check(completion_.status, "a completion");
    const auto holds = [&](const Buffer& buffer, char fill) {
      return std::all_of(buffer.data(), buffer.data() + case_.size, [&](char byte) { return byte == fill; });
    };
    if ((operation_.kind == Kind::kPut && !holds(remote_, kLocalFill)) ||
        (operation_.kind == Kind::kGet && !holds(local_, kRemoteFill))) {
      throw std::runtime_error("the data did not arrive");
    }
  }

  Meter& meter_;
  const Case& case_;
  Operation operation_;
  Domain domain_;
  Buffer local_;
  Buffer remote_;
  // Shared by all operations. Its count starts at one, so it never fires.
  uct_completion_t completion_ = {.func = [](uct_completion_t*) {}, .count = 1, .status = UCS_OK};
  UctPair pair_;
  Operands operands_;
  std::vector<Request> requests_;
  ucs_status_t error_ = UCS_OK;
  size_t posted_ = 0;
  size_t owed_ = 0;
  size_t turn_ = 0;
};

}  // namespace

void measure_uct_operation(Meter& meter, const Case& measured) { Traffic(meter, measured).measure(); }

}  // namespace belfry::bench
