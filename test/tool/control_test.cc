#include <gmock/gmock.h>
#include <sys/resource.h>

#include <fstream>

#include "tool/child.h"
#include "tool/files.h"
#include "transport/control/client.h"

namespace belfry::control {
namespace {

using test::Child;
using test::serving_child;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr Patience kLong = std::chrono::seconds(60);
constexpr Patience kShort = std::chrono::milliseconds(100);  // where no answer is the right one
constexpr uid_t kNobody = 65534;

ProcessStatus example(size_t peers = 1) {
  const PeerStatus peer{"node7 pid 42", 0x1a3, "connected", 3, 2, "RDMA_WRITE len 4096"};
  return {7,
          "app",
          3,
          "warn",
          {{"rc_belfry", "mlx5_0:1", peers, {{"send", UINT64_MAX}, {"read", 0}}, {peers, peer}}}};
}

// The socket names that claim this pid.
std::vector<std::string> names_of(int pid) {
  std::vector<std::string> names;
  std::ifstream table("/proc/net/unix");
  for (std::string word; table >> word;) {
    if (word.starts_with("@belfry-control/") && word.contains("/" + std::to_string(pid) + "/")) {
      names.push_back(word.substr(1));
    }
  }
  return names;
}

std::optional<ListedProcess> listed(int pid, Patience patience) {
  const std::vector<ListedProcess> processes = list_processes(patience);
  const auto found = std::ranges::find(processes, pid, &ListedProcess::pid);
  return found == processes.end() ? std::nullopt : std::optional(*found);
}

auto has_summary(const std::optional<ProcessStatus>& summary) {
  return testing::Optional(testing::Field(&ListedProcess::summary, summary));
}

auto fails_with(const char* text) { return ThrowsMessage<std::runtime_error>(HasSubstr(text)); }

TEST(Status, CountersAreOneLineInTheirOwnOrder) {
  EXPECT_EQ(counters_json(7, "node7", example().interfaces[0]),
            R"({"pid":7,"transport":"rc_belfry","device":"mlx5_0:1",)"
            R"("counters":{"send":18446744073709551615,"read":0},"host":"node7"})");
}

TEST(Status, HostileTextStaysText) {
  ProcessStatus status = example();
  status.program = "a\"\n\033\xff";
  EXPECT_THAT(status_json(status), HasSubstr(R"("a\"\n\u001b\ufffd")"));
}

TEST(Status, OnlyAWholeStatusParses) {
  const std::string json = status_json(example());
  EXPECT_EQ(parse_status(json), example());
  for (size_t length = 0; length < json.size(); ++length) {
    EXPECT_FALSE(parse_status(json.substr(0, length)));
  }
  EXPECT_FALSE(parse_status(R"({"pid":"seven"})"));
  EXPECT_FALSE(parse_status(std::string(100'000, '[') + std::string(100'000, ']')));
}

TEST(Answer, UnknownRequestsAndExceptionsBecomeErrors) {
  const Handlers handlers{[](bool /*with_peers*/) -> ProcessStatus { throw std::runtime_error("broken"); },
                          {}};
  EXPECT_THAT(answer(handlers, "").error, HasSubstr("does not know"));
  EXPECT_THAT(answer(handlers, "status ").error, HasSubstr("does not know"));
  EXPECT_THAT(answer(handlers, "status").error, HasSubstr("broken"));
}

TEST(Control, TenThousandPeersArriveWhole) {
  ProcessStatus expected = example(10'000);
  const Child child = serving_child(expected);
  expected.pid = child.pid();
  EXPECT_TRUE(query_status(child.pid(), kLong) == expected);
}

TEST(Control, ListingLeavesOutThePeers) {
  const Child child = serving_child(example());
  ProcessStatus expected = example();
  expected.pid = child.pid();
  expected.interfaces.at(0).peers.clear();
  EXPECT_THAT(listed(child.pid(), kDefaultPatience), has_summary(expected));
}

TEST(Control, ChangesTheLevelOrSaysWhyNot) {
  const Child child = serving_child(example());
  set_log_level(child.pid(), "data", kLong);
  EXPECT_THAT([&] { set_log_level(child.pid(), "loud", kLong); }, fails_with("'loud' is no log level"));
  EXPECT_EQ(query_status(child.pid(), kLong).log_level, "data");
}

TEST(Control, NamesWhyAProcessCannotBeAsked) {
  EXPECT_THAT([] { query_status(getpid()); }, fails_with("has no Belfry interface open"));
  Child child = serving_child(example());
  child.stop();
  EXPECT_THAT([&] { query_status(child.pid(), kShort); }, fails_with("is it stopped"));
  EXPECT_THAT(listed(child.pid(), kShort), has_summary(std::nullopt));
  child.kill();
  EXPECT_THAT([&] { query_status(child.pid()); }, fails_with("there is no process"));
}

TEST(Control, AFileSizeLimitIsAnErrorAndNotASignal) {
  const Child child = serving_child(example(), [] {
    const rlimit none{0, 0};
    setrlimit(RLIMIT_FSIZE, &none);
  });
  EXPECT_THAT([&] { query_status(child.pid(), kLong); }, fails_with("File too large"));
  EXPECT_NO_THROW(set_log_level(child.pid(), "data", kLong));
}

TEST(Control, NothingIsLeftAfterSigkill) {
  Child child = serving_child(example());
  EXPECT_EQ(names_of(child.pid()).size(), 1);
  child.kill();
  EXPECT_TRUE(names_of(child.pid()).empty());
}

TEST(Control, AForkedChildNeitherAnswersForItsParentNorKeepsItsName) {
  std::optional<Server> server(std::in_place, Handlers{});
  Child child([&](const Child::Ready& ready) {
    if (server->fd() != -1) {
      return 1;
    }
    Server own({[](bool /*with_peers*/) { return example(); }, {}});
    ready();
    return test::serve_forever(own);
  });
  EXPECT_EQ(names_of(getpid()).size(), 1);
  server.reset();
  EXPECT_TRUE(names_of(getpid()).empty());
  EXPECT_EQ(query_status(child.pid(), kLong), example());
}

TEST(Control, AClientThatNeverReadsCannotBlockTheServerOrLeaveItDescriptors) {
  int asked = 0;
  Server server({[&](bool /*with_peers*/) { return ++asked, example(); }, {}});
  const Address address = Address::abstract(names_of(getpid()).at(0));
  const size_t descriptors = tool::folder_entries("/proc/self/fd").size();
  {
    const Descriptor client = open_socket({});
    for (int i = 0; i < 1000; ++i) {
      ASSERT_TRUE(send_datagram(client.get(), address, "status", STDERR_FILENO));
      server.serve();
    }
  }
  server.serve();  // with no request
  EXPECT_EQ(asked, 1000);
  EXPECT_EQ(tool::folder_entries("/proc/self/fd").size(), descriptors);
}

class AnotherUser : public testing::Test {
  void SetUp() override {
    if (Child([](auto&) { return getuid() == 0 && setuid(kNobody) == 0 ? 0 : 1; }).wait() != 0) {
      GTEST_SKIP() << "only root can become another user";
    }
  }
};

TEST_F(AnotherUser, CannotControlOurProcess) {
  int calls = 0;
  Server server({{}, [&](std::string_view) { return ++calls, std::nullopt; }});
  const Address address = Address::abstract(names_of(getpid()).at(0));
  for (const uid_t user : {kNobody, getuid()}) {
    Child client([&](auto&) {
      return setuid(user) == 0 && send_datagram(open_socket({}).get(), address, "log data") ? 0 : 1;
    });
    ASSERT_EQ(client.wait(), 0);
    server.serve();
    EXPECT_EQ(calls, user == kNobody ? 0 : 1);
  }
}

TEST_F(AnotherUser, HasProcessesThatWeCannotAsk) {
  const Child child = serving_child(example(), [] { ASSERT_EQ(setuid(kNobody), 0); });
  EXPECT_THAT([&] { query_status(child.pid()); }, fails_with("belongs to another user"));
  EXPECT_FALSE(listed(child.pid(), kShort));
}

TEST_F(AnotherUser, CannotAnswerUnderOneOfOurNames) {
  Child impostor([](const Child::Ready& ready) {
    Server server({[](bool /*with_peers*/) { return example(); }, {}});  // named while it is still root
    if (setuid(kNobody) != 0) {
      return 1;
    }
    ready();
    pollfd readable{server.fd(), POLLIN, 0};
    while (poll(&readable, 1, -1) > 0) {
      const Datagram request = receive_datagram(server.fd(), Attachments::kDrop).value();
      if (request.text.starts_with(kLogRequest)) {
        return send_datagram(server.fd(), request.sender, "") ? 0 : 1;
      }
    }
    return 1;
  });
  EXPECT_THAT([&] { set_log_level(impostor.pid(), "data", kLong); }, fails_with("does not answer"));
  EXPECT_EQ(impostor.wait(), 0);
}

}  // namespace
}  // namespace belfry::control
