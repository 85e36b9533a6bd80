// From an error CQE to a status and a report, at every log level, and beside stock UCX.
#include <array>

#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

constexpr ucs_log_level_t kDefaultFailureLevel = UCS_LOG_LEVEL_DIAG;
constexpr ucs_log_level_t kWithReport = UCS_LOG_LEVEL_FATAL;
constexpr ucs_log_level_t kNever = UCS_LOG_LEVEL_LAST;

// The table of docs/errors.md, written down apart from the code that it checks.
struct Row {
  unsigned syndrome;
  ucs_status_t status;
  ucs_log_level_t report;
  ucs_log_level_t dump;
};

constexpr auto kTable = std::to_array<Row>({
    {0x05, UCS_ERR_CANCELED, UCS_LOG_LEVEL_TRACE, kNever},
    {0x13, UCS_ERR_CONNECTION_RESET, kDefaultFailureLevel, UCS_LOG_LEVEL_DEBUG},
    {0x14, UCS_ERR_CONNECTION_RESET, kDefaultFailureLevel, UCS_LOG_LEVEL_DEBUG},
    {0x15, UCS_ERR_ENDPOINT_TIMEOUT, kDefaultFailureLevel, kNever},
    {0x16, UCS_ERR_ENDPOINT_TIMEOUT, kDefaultFailureLevel, kNever},
    {0x22, UCS_ERR_ENDPOINT_TIMEOUT, kDefaultFailureLevel, kWithReport},
    {0x04, UCS_ERR_IO_ERROR, UCS_LOG_LEVEL_ERROR, UCS_LOG_LEVEL_DEBUG},
    {0x01, UCS_ERR_IO_ERROR, UCS_LOG_LEVEL_ERROR, kWithReport},
    {0x02, UCS_ERR_IO_ERROR, UCS_LOG_LEVEL_ERROR, kWithReport},
    {0x06, UCS_ERR_IO_ERROR, UCS_LOG_LEVEL_ERROR, kWithReport},
    {0x10, UCS_ERR_IO_ERROR, UCS_LOG_LEVEL_ERROR, kWithReport},
    {0x11, UCS_ERR_IO_ERROR, UCS_LOG_LEVEL_ERROR, kWithReport},
    {0x12, UCS_ERR_IO_ERROR, UCS_LOG_LEVEL_ERROR, kWithReport},
    {0x7e, UCS_ERR_IO_ERROR, UCS_LOG_LEVEL_ERROR, kWithReport},
});

struct Victim {
  const char* opcode;                  // for the simulator
  const char* name;                    // in the report
  std::optional<Operation> operation;  // without one, uct_ep_check
};

const auto kVictims = std::to_array<Victim>({
    {"send", "SEND_IMM", Operation{.kind = Kind::kAmZcopy, .length = 300}},
    {"write", "RDMA_WRITE", Operation{.kind = Kind::kPutZcopy, .length = 4096, .local = 8, .remote = 16}},
    {"read", "RDMA_READ", Operation{.kind = Kind::kGetZcopy, .length = 1000, .local = 24, .remote = 32}},
    {"fadd", "FETCH_ADD", Operation{.kind = Kind::kAtomicFetch, .remote = 40, .value = 77}},
    {"cswap", "CSWAP",
     Operation{.kind = Kind::kAtomicFetch, .atomic = UCT_ATOMIC_OP_CSWAP, .value = 5, .compare = 6}},
    {"masked_fadd", "MASKED_FETCH_ADD", Operation{.kind = Kind::kAtomicFetch, .length = 4}},
    {"masked_cswap", "MASKED_CSWAP", Operation{.kind = Kind::kAtomicFetch, .atomic = UCT_ATOMIC_OP_SWAP}},
    {"nop", "NOP", std::nullopt},
});
constexpr size_t kPlainVictims = 5;

// Fails one operation of a new endpoint, and returns the statuses of its completion and of the handler.
std::pair<ucs_status_t, ucs_status_t> fail_one(Pair& pair, unsigned syndrome, const Victim& victim) {
  Endpoint& endpoint = pair.sender.connect(pair.receiver);
  endpoint.send();
  check(endpoint.flush(), "the first flush");
  settle();
  pair.sender.failures.clear();

  const simulator::Growth fired("faults_fired");
  ucs_status_t completed = UCS_OK;
  if (victim.operation) {
    simulator::fault("quiet,syndrome=" + hex(syndrome) + ",opcode=" + victim.opcode);
    completed = endpoint.complete(*victim.operation);
  } else {
    simulator::fault("quiet,syndrome=" + hex(syndrome));
    check(uct_ep_check(endpoint.get(), 0, nullptr), "uct_ep_check");
  }
  const Failure failure = await_failure(pair.sender);
  settle();
  EXPECT_EQ(fired(), 1);
  EXPECT_EQ(pair.sender.failures.size(), 1);
  EXPECT_EQ(failure.endpoint, endpoint.get());
  endpoint.destroy();
  return {victim.operation ? completed : failure.status, failure.status};
}

class Syndromes : public TransportTest {
 protected:
  void check_row(Pair& pair, const Row& row, const Victim& victim, ucs_log_level_t level) {
    SCOPED_TRACE(hex(row.syndrome) + " on " + victim.opcode + " at " + ucs_log_level_names[level]);
    log_.take();
    EXPECT_EQ(fail_one(pair, row.syndrome, victim), std::pair(row.status, row.status));

    const std::string headline = R"( on mlx5_0:1/IB \(synd )" + hex(row.syndrome) + " vend 0x";
    const auto louder = static_cast<ucs_log_level_t>(std::min(row.report, UCS_LOG_LEVEL_DEBUG) - 1);
    EXPECT_FALSE(says(log_.peek(louder), headline));
    const Text text = log_.take();
    if (level < row.report) {
      EXPECT_FALSE(says(text, headline + "|likely cause"));
      return;
    }
    const std::string name = victim.operation ? victim.name : "(?:NOP|RDMA_WRITE)";
    EXPECT_EQ(text.count(headline + R"(.*\n(?:RC|DCI|UD) QP 0x\w+ wqe\[\d+\]: )" + name + " "), 1)
        << text.str();
    EXPECT_EQ(text.has("raw CQE: (?:[0-9a-f]{8} ){15}"), level >= row.dump) << text.str();
    EXPECT_EQ(text.has(R"(before: wqe\[)"), level >= UCS_LOG_LEVEL_DEBUG) << text.str();
  }

  // A datagram endpoint only sends.
  static std::span<const Victim> victims() {
    return std::span(kVictims).first(transport() == kUd ? 1 : kVictims.size());
  }
};

TEST_P(Syndromes, OnEveryOpcodeAtEveryLevelGiveTheTablesStatusAndOutput) {
  for (unsigned number = UCS_LOG_LEVEL_FATAL; number < UCS_LOG_LEVEL_LAST; ++number) {
    const auto level = static_cast<ucs_log_level_t>(number);
    Log::set_level(level);
    for (const Victim& victim : victims()) {
      Pair pair(transport());  // a new one, for which no cause is a repeat
      for (const Row& row : kTable) {
        check_row(pair, row, victim, level);
        ASSERT_FALSE(HasFailure());
      }
    }
  }
}

TEST_P(Syndromes, TheFailureSettingMovesOnlyItsOwnRows) {
  for (const auto level : {UCS_LOG_LEVEL_ERROR, UCS_LOG_LEVEL_WARN, UCS_LOG_LEVEL_DEBUG}) {
    Pair pair(transport(), {.settings = {{setting(transport(), "FAILURE"), ucs_log_level_names[level]}}});
    for (Row row : kTable) {
      row.report = row.report == kDefaultFailureLevel ? level : row.report;
      check_row(pair, row, kVictims.front(), UCS_LOG_LEVEL_WARN);
    }
  }
}

TEST_P(Syndromes, KeepTheirStatusWhenTheQueryForTheReportFails) {
  Log::set_level(UCS_LOG_LEVEL_DEBUG);
  Pair pair(transport());
  for (const Row& row : kTable) {
    pair.sender.failures.clear();
    Endpoint& endpoint = pair.sender.connect(pair.receiver);
    endpoint.send();
    ASSERT_EQ(endpoint.flush(), UCS_OK);
    settle();
    simulator::fault("quiet,command=query_qp,count=all; quiet,syndrome=" + hex(row.syndrome));
    EXPECT_EQ(endpoint.complete(*kVictims.front().operation), row.status);
    EXPECT_EQ(await_failure(pair.sender).status, row.status);
    EXPECT_EQ(log_.take().has("synd " + hex(row.syndrome)), row.report <= UCS_LOG_LEVEL_DEBUG);
    simulator::fault("clear");
  }
}

TEST_P(Syndromes, CostNoQueryWhenTheirReportIsOff) {
  Pair pair(transport());
  const simulator::Growth queries("qp_queries");
  EXPECT_EQ(fail_one(pair, 0x15, kVictims.front()).second, UCS_ERR_ENDPOINT_TIMEOUT);
  EXPECT_EQ(queries(), 0);
  EXPECT_TRUE(silent(log_.take()));
}

BELFRY_RUN_OVER(Sim, Syndromes, kRc, kDc, kUd);

class BesideStock : public TransportTest {
 protected:
  // What both print of a failure: the status, the codes and the WQE, with addresses as offsets and without
  // the numbers that the adapter chose. Our messages carry their id as immediate data.
  std::string failure_as_seen_by(Pair& pair, unsigned syndrome, const Victim& victim) {
    log_.take();
    const ucs_status_t status = fail_one(pair, syndrome, victim).second;
    const Text text = log_.take();
    std::string seen = ucs_status_string(status);
    for (const char* field :
         {R"(( on mlx5_0:1/IB \(synd .*\)))", R"(^(\w+) QP 0x)", R"(wqe\[\d+\]: (\w+?)(?:_IMM)? )",
          R"((\[(?:add|cmp) [^\]]*\]))", R"(\[va \w+ (len \d+) lkey)",
          R"(\[rqpn \w+ ((?:dlid=\d+ sl=\d+ port=\d+ src_path_bits=|rlid )\d+))"}) {
      const auto found = text.captures(field);
      seen += " | " + (found.empty() ? "" : found.front());
    }
    // Without DEVX, stock UCX 1.22 shifts an atomic's address for a key that it did not make.
    const bool is_shifted = UCT_VERNO_MINOR >= 22 && victim.operation->kind == Kind::kAtomicFetch;
    if (victim.operation->kind != Kind::kAmZcopy && !is_shifted) {
      seen +=
          " | rva +" + std::to_string(text.number(R"(\[rva (\w+))") - pair.receiver.card().memory.address);
    }
    if (victim.operation->kind != Kind::kAtomicFetch) {
      seen += " | va +" + std::to_string(text.number(R"(\[va (\w+))") - pair.sender.card().memory.address);
    }
    return seen;
  }
};

TEST_P(BesideStock, TheSameSendFaultGivesTheSameStatusAndFields) {
  Log::set_level(UCS_LOG_LEVEL_DIAG);
  for (const Victim& victim : std::span(kVictims).first(kPlainVictims)) {
    Pair ours(transport());
    Pair stock(transport().substr(0, 2) + "_mlx5");
    // Stock's report of a flush needs a level that packages leave out.
    for (const Row& row : std::span(kTable).subspan(1)) {
      EXPECT_EQ(failure_as_seen_by(ours, row.syndrome, victim),
                failure_as_seen_by(stock, row.syndrome, victim));
    }
  }
  log_.take();
}

BELFRY_RUN_OVER(Sim, BesideStock, kRc);

}  // namespace
}  // namespace belfry::test
