// Registration, keys, the locked-memory limit, and fork.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <random>

#include "transport/harness/fixture.h"
#include "transport/harness/unpublished.h"

namespace belfry::test {
namespace {

class Registration : public TransportTest {};

TEST_P(Registration, CoversAnyRangeOfBytes) {
  Pair pair(transport());
  const Pages pages(5 * 4096);
  for (const size_t offset : {0, 1, 4095, 4097}) {
    for (const size_t length : {1, 8, 4095, 4096, 8193}) {
      const Region region(pair.receiver.domain(), pages.bytes().subspan(offset, length));
      const Target target(pair.sender.domain(), region.grant());
      const size_t local = offset + length;
      ASSERT_EQ(pair.endpoint.complete(
                    {.kind = Kind::kPutZcopy, .length = length, .local = local, .target = &target}),
                UCS_OK);
      EXPECT_TRUE(same_bytes(region.view(0, length), pair.sender.memory().view(local, length)));
    }
  }
}

TEST_P(Registration, OfTheSameBytesTwiceOutlivesEitherHandle) {
  Pair pair(transport());
  const Pages pages(8192);
  std::optional<Region> first(std::in_place, pair.receiver.domain(), pages.bytes().first(5000));
  const Region second(pair.receiver.domain(), pages.bytes().subspan(100));
  const Target target(pair.sender.domain(), second.grant());
  first.reset();
  ASSERT_EQ(pair.endpoint.complete({.kind = Kind::kPutZcopy, .length = 8092, .target = &target}), UCS_OK);
  EXPECT_TRUE(same_bytes(second.view(0, 8092), pair.sender.memory().view(0, 8092)));
}

TEST_P(Registration, OfReadOnlyMemoryServesForSending) {
  Pair pair(transport());
  const Pages pages(4096);
  scramble(pages.bytes(), 0);
  mprotect(pages.bytes().data(), 4096, PROT_READ);
  const Region region(pair.sender.domain(), pages.bytes(), UCT_MD_MEM_ACCESS_LOCAL_READ);
  ASSERT_EQ(pair.endpoint.complete({.kind = Kind::kPutZcopy, .length = 4096, .region = &region}), UCS_OK);
  EXPECT_TRUE(same_bytes(pair.receiver.memory().view(0, 4096), region.view(0, 4096)));
}

TEST_P(Registration, OfUnmappedMemoryIsAnErrorThatCanBeHidden) {
  const Domain domain(transport());
  const Pages pages(4096);
  mprotect(pages.bytes().data(), 4096, PROT_NONE);
  EXPECT_LT(
      status_of([&] { Region(domain, pages.bytes(), UCT_MD_MEM_ACCESS_ALL | UCT_MD_MEM_FLAG_HIDE_ERRORS); }),
      UCS_OK);
  EXPECT_TRUE(silent(log_.take()));
  EXPECT_LT(status_of([&] { Region(domain, pages.bytes()); }), UCS_OK);
  EXPECT_TRUE(says(log_.take(), hex(reinterpret_cast<uintptr_t>(pages.bytes().data()))));
}

TEST_P(Registration, ARevokedKeyStopsWorkingWhileTheMemoryStaysRegistered) {
  Pair pair(transport());
  const Domain& domain = pair.receiver.domain();
  ASSERT_TRUE(invalidates_keys(domain));
  const Pages pages(4096);
  Region region(domain, pages.bytes());
  const Target revocable(pair.sender.domain(), revocable_grant(domain, region));
  ASSERT_EQ(pair.endpoint.complete({.kind = Kind::kPutZcopy, .target = &revocable}), UCS_OK);
  EXPECT_EQ(region.load<uint64_t>(0), pair.sender.memory().load<uint64_t>(0));

  Completion& revoked = pair.receiver.completion();
  ASSERT_EQ(revoke(domain, region, revoked), UCS_OK);
  EXPECT_EQ(await(revoked), UCS_OK);
  const Region again(domain, pages.bytes());
  const Target fresh(pair.sender.domain(), revocable_grant(domain, again));
  EXPECT_EQ(pair.endpoint.complete({.kind = Kind::kPutZcopy, .remote = 8, .target = &fresh}), UCS_OK);
  EXPECT_EQ(pair.endpoint.complete({.kind = Kind::kPutZcopy, .remote = 16, .target = &revocable}),
            UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(again.load<uint64_t>(16), 0);
}

TEST_P(Registration, AGarbageKeyReachesNoMemory) {
  Pair pair(transport());
  const std::string before(pair.receiver.memory().view(0, kMemorySize));
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Grant grant = pair.receiver.memory().grant();
    scramble(grant.key, seed);
    const ucs_status_t unpacked = status_of([&] {
      const Target target(pair.sender.domain(), grant);
      EXPECT_EQ(pair.sender.connect(pair.receiver).complete({.kind = Kind::kPutZcopy, .target = &target}),
                UCS_ERR_CONNECTION_RESET);
    });
    EXPECT_EQ(log_.take().has("key"), unpacked != UCS_OK);
  }
  EXPECT_TRUE(same_bytes(pair.receiver.memory().view(0, kMemorySize), before));
}

BELFRY_RUN_OVER(Any, Registration, kRc, kDc);

// UCP keeps a cache of its own from 1.14 on.
constexpr bool kDomainCaches = UCT_VERNO_MINOR < 14;

class RegistrationCache : public TransportTest {};

TEST_P(RegistrationCache, SparesTheKernelWhereUcpDoesNot) {
  const Domain domain(transport());
  const Pages pages(1 << 20);
  const simulator::Growth registrations("registrations");
  for (int i = 0; i < 200; ++i) {
    const Region region(domain, pages.bytes());
  }
  EXPECT_LE(registrations(), kDomainCaches ? 1 : 200);
}

TEST_P(RegistrationCache, NeverServesAPageThatWasReplaced) {
  const Domain domain(transport());
  Pages pages(1 << 20);
  const std::vector<std::function<void()>> ways_to_replace{
      [&] { pages.replace(); }, [&] { madvise(pages.bytes().data() + 4096, 4096, MADV_DONTNEED); },
      [&] {
        EXPECT_NE(mmap(pages.bytes().data() + 8192, 4096, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                  MAP_FAILED);
      }};
  // An adapter holds on to the old pages, so only a new registration sees the new ones.
  for (const auto& replace : ways_to_replace) {
    {
      const Region before(domain, pages.bytes());
    }
    replace();
    const simulator::Growth registrations("registrations");
    const Region after(domain, pages.bytes());
    EXPECT_EQ(registrations(), 1);
  }
}

TEST_P(RegistrationCache, GivesNoHandleFewerRightsThanAskedFor) {
  Pair pair(transport());
  const Pages pages(4096);
  const Region weak(pair.receiver.domain(), pages.bytes(), UCT_MD_MEM_ACCESS_LOCAL_READ);
  const Region strong(pair.receiver.domain(), pages.bytes());
  const Target target(pair.sender.domain(), strong.grant());
  EXPECT_EQ(pair.endpoint.complete({.kind = Kind::kAtomicFetch, .value = 9, .target = &target}), UCS_OK);
  EXPECT_EQ(strong.load<uint64_t>(0), 9);
}

BELFRY_RUN_OVER(Sim, RegistrationCache, kRc);

const Settings kObeysUlimit{{"BELFRY_SIM_HOST", "memlock=rlimit"}};

void lock_at_most_64_kib() {
  const rlimit limit{64 << 10, 64 << 10};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
}

void expect_one_message_on_the_limit(const Text& log) {
  EXPECT_EQ(log.lines().size(), 1) << log.str();
  EXPECT_TRUE(says(log, "ulimit -l"));
  EXPECT_TRUE(says(log, "64 ?k"));
  EXPECT_TRUE(says(log, "unlimited"));
}

class LockedMemory : public TransportTest {};

TEST_P(LockedMemory, TooLittleForAnInterfaceIsOneMessageWithTheFix) {
  in_child(kObeysUlimit, [](const Channel& parent) {
    lock_at_most_64_kib();
    Log log;
    EXPECT_LT(status_of([&] { Node(parent.transport(), {.memory = 4096}); }), UCS_OK);
    expect_one_message_on_the_limit(log.take());
    EXPECT_EQ(simulator::counter("live_objects"), 0);
  });
}

TEST_P(LockedMemory, TooLittleIsSilentUntilItMatters) {
  in_child(kObeysUlimit, [](const Channel& parent) {
    lock_at_most_64_kib();
    Log log;
    const Domain domain(parent.transport());
    EXPECT_TRUE(silent(log.take()));
    const Pages pages(1 << 20);
    for (int i = 0; i < 10; ++i) {
      EXPECT_LT(status_of([&] { Region(domain, pages.bytes()); }), UCS_OK);
    }
    expect_one_message_on_the_limit(log.take());
  });
}

BELFRY_RUN_OVER(Sim, LockedMemory, kRc, kDc, kUd);

bool is_forked = false;

// LeakSanitizer would scan the registered pages, which a forked child lacks.
extern "C" [[gnu::visibility("default")]] int __lsan_is_turned_off() { return is_forked ? 1 : 0; }

int outcome_of_fork(const std::function<void()>& in_child) {
  std::fflush(nullptr);
  const pid_t pid = fork();
  if (pid == 0) {
    is_forked = true;
    alarm(30);
    in_child();
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  await("the forked child", [&] { return waitpid(pid, &status, WNOHANG) == pid; });
  return status;
}

class Fork : public TransportTest {};

TEST_P(Fork, WithTrafficInFlightLeavesTheParentUnharmed) {
  in_child({{"BELFRY_SIM_STEP", "auto"}}, [](const Channel& parent) {
    Pair pair(parent.transport(), {.memory = kRandomTrafficMemory});
    const std::vector<std::function<int()>> forks{
        [] { return std::system("true"); }, [] { return outcome_of_fork([] { std::exit(0); }); },
        [] { return outcome_of_fork([] { execlp("true", "true", nullptr); }); }};
    for (const auto& fork_and_wait : forks) {
      Endpoint& endpoint = pair.sender.connect(pair.receiver);
      pair.receiver.inbox.clear();
      endpoint.send();
      endpoint.fill();
      EXPECT_EQ(fork_and_wait(), 0);
      await_messages(pair.receiver, endpoint.sent());
      EXPECT_TRUE(counted_to(pair.receiver, endpoint.sent()));
      EXPECT_TRUE(carries_random_traffic(pair, 500));
    }
    EXPECT_TRUE(pair.sender.failures.empty() && pair.receiver.failures.empty());
  });
}

TEST_P(Fork, AChildThatOpensItsOwnInterfaceWorksOrIsRefusedClearly) {
  in_child({{"BELFRY_SIM_STEP", "auto"}}, [](const Channel& parent) {
    Pair inherited(parent.transport(), {.memory = kRandomTrafficMemory});
    inherited.warm_up();
    EXPECT_EQ(outcome_of_fork([&] {
                inherited.sender.paused = inherited.receiver.paused = true;
                Log log;
                const ucs_status_t status = status_of([&] {
                  Pair own(parent.transport(), {.memory = kRandomTrafficMemory});
                  EXPECT_TRUE(carries_random_traffic(own, 500));
                });
                EXPECT_EQ(log.peek().has("fork"), status != UCS_OK) << log.peek().str();
              }),
              0);
    EXPECT_TRUE(carries_random_traffic(inherited, 500));
  });
}

BELFRY_RUN_OVER(Any, Fork, kRc, kDc, kUd);

}  // namespace
}  // namespace belfry::test
