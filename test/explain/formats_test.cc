// Each form of error that `belfry explain` knows, clean and as people paste it.
#include <gtest/gtest.h>

#include <functional>
#include <sstream>

#include "diag/samples.h"
#include "explain/scan.h"

namespace belfry::explain {
namespace {

using test::holds;
using test::json_of;
using test::scan;

struct Sample {
  std::string log;
  std::string fields;  // of its one record: "name:value", between spaces
};

const std::string kZeroWords = "00000000 00000000 00000000 00000000\n";
const std::string kZeroBytes = ": 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00\n";
const std::string kThreeByteRows =
    "00000000" + kZeroBytes + "00000010" + kZeroBytes + "00000020" + kZeroBytes;

const std::vector<Sample> kSamples{
    {"[n1:40:0:40] ib_mlx5_log.c:179  Remote access error on mlx5_2:1/IB (synd 0x13 vend 0x88 hw_synd "
     "1/146)\n"
     "[n1:40:0:40] ib_mlx5_log.c:179  RC QP 0x1a3 wqe[170]: RDMA_WRITE s-- [rva 0x1000 rkey 0x22] [rqpn "
     "0x1a4 "
     "dlid=412 sl=0 port=1 src_path_bits=0]\n",
     "syndrome:19 ibv_wc_status:10 vendor_syndrome:136 hw_syndrome:146 hw_syndrome_type:1 qpn:419 "
     "wqe_index:170 "
     "opcode:8 port:1 remote_qpn:420 remote_lid:412 device:mlx5_2 qp_type:RC side:requester"},
    {"Transport retry count exceeded on mlx5_0:2/RoCE (synd 0x15 vend 0x81 hw_synd 0/0)\n"
     "DCI QP 0x10 wqe[0]: MASKED_CSWAP s-- [rqpn 0x20 rmac 02:00:00:00:00:01 sgix 3 dgid ::ffff:192.0.2.200 "
     "tc 0]\n",
     "syndrome:21 port:2 opcode:20 qp_type:DCI remote_gid:::ffff:192.0.2.200 link:RoCE"},
    {"Local protection error on mlx5_0:1/IB (synd 0x4 vend 0x32 hw_synd 0/0)\nSRQ QP 0x9 wqe[1]: next_wqe "
     "2\n",
     "syndrome:4 qpn:9 side:responder"},
    {"FATAL: Error on mlx5_1:1 QP 0xabc wqe[007]: Remote QP (synd 0x14 vend 0x89) opcode RDMA_READ\n",
     "syndrome:20 ibv_wc_status:11 qpn:2748 wqe_index:7 opcode:16 device:mlx5_1"},
    {"send completion with error: RNR retry counter exceeded [qpn 0x51 wrid 0x1fvendor_err 0x87]\n"
     "[rqpn 0x52 dlid=3 sl=0 port=1 src_path_bits=0]\n",
     "syndrome:22 ibv_wc_status:13 vendor_syndrome:135 qpn:81 remote_qpn:82 remote_lid:3"},
    {"receive completion[3] with error on mlx5_0/0x5500: local length error, vendor_err 0xd7 wr_id 0x1\n",
     "syndrome:1 vendor_syndrome:215 device:mlx5_0"},
    {"Send completion with error on qp 0x61: remote operation error syndrome 0x89\n",
     "syndrome:20 vendor_syndrome:137 qpn:97"},
    {"mlx5: n3.example.org: got completion with error:\n" + kZeroWords + kZeroWords +
         "000000d2 00000000 00000000 000000d2\n00000000 9d105304 0a0000c8 0102ffd3\n",
     "syndrome:4 vendor_syndrome:83 hw_syndrome:157 hw_syndrome_type:1 qpn:200 wqe_index:258 opcode:10 "
     "side:requester"},
    {"infiniband mlx5_1: mlx5_handle_error_cqe:332:(pid 0): WC error: 4, Message: local protection error\n"
     "infiniband mlx5_1: dump_cqe:272:(pid 0): dump error cqe\n" +
         kThreeByteRows + "00000030: 00 00 00 00 a9 00 56 04 00 00 01 00 00 54 00 e2\n",
     "syndrome:4 vendor_syndrome:86 qpn:256 wqe_index:84 side:responder"},
    {"eth0: Error cqe on cqn 0x1, ci 0x2, qn 0x300, opcode 0xd, syndrome 0x2, vendor syndrome 0x68\n" +
         kThreeByteRows +
         "00000030: 00 00 00 00 00 00 68 02 0e 00 03 00 00 09 00 d2\nWQE DUMP: WQ size 64\n" +
         kThreeByteRows + "00000030: 00 00 00 00 00 00 88 13 00 00 00 00 00 00 00 d0\n",
     "syndrome:2 vendor_syndrome:104 qpn:768 opcode:14"},
    {"mlx5_poll_one:527:(pid 0): Responder error cqe on cqn 0x4:\nmlx5_poll_one:530: syndrome 0x5, vendor "
     "syndrome 0xf9\n",
     "syndrome:5 vendor_syndrome:249 side:responder"},
    {"g1:7:9 [0] NCCL WARN NET/IB : Got completion with error 4, opcode 32611, len 0, vendor err 81\n",
     "syndrome:4 vendor_syndrome:81"},
    {"g1:7:9 [0] NCCL WARN NET/IB: Got completion from peer 192.0.2.17<4000> with "
     "status=IBV_WC_RETRY_EXC_ERR(12) "
     "opcode=IBV_WC_SEND(0) vendor_err=129 localGid ::ffff:192.0.2.1 remoteGids::ffff:192.0.2.22 hca "
     "mlx5_7\n",
     "syndrome:21 ibv_wc_status:12 vendor_syndrome:129 peer_address:192.0.2.17 remote_gid:::ffff:192.0.2.22 "
     "device:mlx5_7"},
    {" Completion with error at server\n Failed status 10: wr_id 0 syndrom 0x88\n",
     "syndrome:19 vendor_syndrome:136"},
    {"from a1 to: b2 error polling HP CQ with status RETRY EXCEEDED ERROR status number 12 for wr_id 1f00 "
     "opcode 1  "
     "vendor error 129 qp_idx 0\n",
     "syndrome:21 vendor_syndrome:129 peer_host:b2"},
    {"krping: cq completion failed with wr_id 0 status 12 opcode 0 vender_err 81\n",
     "syndrome:21 vendor_syndrome:129"},
    {"Failed status transport retry counter exceeded (12) for wr_id 2\n", "syndrome:21 ibv_wc_status:12"},
    {"UCX  DIAG  IB Async event on mlx5_4: port error on port 2\n",
     "async_event:IBV_EVENT_PORT_ERR device:mlx5_4 port:2"},
    {"NCCL WARN NET/IB : mlx5_0:1 async fatal event on QP (0x7f00): invalid request local work queue error\n",
     "async_event:IBV_EVENT_QP_REQ_ERR"},
};

void expect_fields(const Record& record, const std::string& fields) {
  std::string json = json_of(record);
  std::erase(json, '"');
  std::istringstream words(fields);
  for (std::string field; words >> field;) {
    EXPECT_TRUE(holds(json, "," + field + ","));
  }
}

using Paste = std::function<std::string(const std::string& line)>;

std::string pasted(const std::string& log, const Paste& paste) {
  std::istringstream lines(log);
  std::string text;
  for (std::string line; std::getline(lines, line);) {
    text += paste(line);
  }
  return text;
}

void expect_all_samples(const Paste& paste) {
  for (const Sample& sample : kSamples) {
    const std::string log = pasted(sample.log, paste);
    SCOPED_TRACE(log);
    const auto records = scan(log);
    ASSERT_EQ(records.size(), 1U);
    expect_fields(records[0], sample.fields);
    EXPECT_TRUE(records[0].missing.empty());
  }
}

TEST(Pastes, WithPrefixes) {
  for (const char* prefix :
       {"", "> > ", "[1,12]<stderr>:", " 7: ", "[rank3]: ", "Mar  3 10:11:12 n9 kernel: [ 12.000000] ",
        "2026-01-02T03:04:05.678Z ", "Mar 03 10:11:12 n9 job[55]: ", "n9: ", "^[[1;31m"}) {
    expect_all_samples([&](const std::string& line) { return prefix + line + "\n"; });
  }
}

TEST(Pastes, WithOtherLineEnds) {
  for (const char* end : {"\r\n", "\r", "\n\n", "   \n", "=0A=\n", "\033[0m\n"}) {
    expect_all_samples([&](const std::string& line) { return line + end; });
  }
}

TEST(Pastes, WithStrayBytesInsideWords) {
  for (const std::string& junk :
       {std::string("\033[01;31m\033[K"), std::string(1, '\0'), std::string("\xff\x07")}) {
    expect_all_samples([&](const std::string& line) {
      std::string text;
      for (const char c : line) {
        text += c + junk;
      }
      return text + "\n";
    });
  }
}

TEST(Pastes, WrappedAtAnyColumn) {
  for (size_t width = 40; width <= 132; ++width) {
    expect_all_samples([&](const std::string& line) {
      std::string text;
      for (size_t start = 0; start < line.size(); start += width) {
        text += (width % 2 == 0 ? "" : "> ") + line.substr(start, width) + "\n";
      }
      return text;
    });
  }
}

TEST(Pastes, CutShortInventNothing) {
  for (const Sample& sample : kSamples) {
    const Record whole = scan(sample.log).at(0);
    for (size_t length = 0; length < sample.log.size(); ++length) {
      const std::string log = sample.log.substr(0, length);
      for (const Record& cut : scan(log)) {
        for (const auto member : {&Record::syndrome, &Record::wc_status, &Record::wqe_index,
                                  &Record::remote_lid, &Record::hw_syndrome}) {
          EXPECT_EQ((cut.*member).value_or((whole.*member).value_or(0)), (whole.*member).value_or(0)) << log;
        }
      }
    }
  }
}

TEST(Pastes, CutShortSayWhatIsMissing) {
  EXPECT_TRUE(
      holds(json_of(scan("Remote access error on mlx5_0:1/IB (synd 0x13 vend 0x88 hw_synd 0/0)").at(0)),
            "the second line"));
  const Record dump =
      scan("mlx5: n1: got completion with error:\n" + kZeroWords + kZeroWords + kZeroWords).at(0);
  EXPECT_FALSE(dump.syndrome);
  EXPECT_TRUE(holds(json_of(dump), "last row"));
  const Record nccl = scan("NET/IB : Got completion from peer 192.0.2.1<1> with status=1").at(0);
  EXPECT_FALSE(nccl.syndrome);
  EXPECT_TRUE(holds(json_of(nccl), "the syndrome or status"));
}

TEST(Interleaving, EachSecondLineFindsItsProcess) {
  std::string first;
  std::string second;
  for (int pid = 1; pid <= 500; ++pid) {
    const std::string prefix = "[n1:" + std::to_string(pid) + ":0] ";
    first += prefix + "Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)\n";
    second += prefix + "RC QP 0x1 wqe[" + std::to_string(pid) + "]: SEND s-e\n";
  }
  const auto records = scan(first + second);
  ASSERT_EQ(records.size(), 500U);
  for (const Record& record : records) {
    EXPECT_EQ(record.wqe_index, record.pid);
  }
}

TEST(Interleaving, EachDumpKeepsItsRows) {
  const std::string zeros = "0: " + kZeroWords + "1: " + kZeroWords;
  const auto records = scan(
      "0: mlx5: a: got completion with error:\n1: mlx5: b: got completion with error:\n" + zeros + zeros +
      zeros + "0: 00000000 00008813 08000001 000000d2\n1: 00000000 00008a12 0a000002 000000d2\n");
  ASSERT_EQ(records.size(), 2U);
  expect_fields(records[0], "syndrome:19 host:a");
  expect_fields(records[1], "syndrome:18 host:b");
}

TEST(Scanner, CountsADumpAndItsEchoOnce) {
  const auto records = scan("mlx5: a: got completion with error:\n" + kZeroWords + kZeroWords + kZeroWords +
                            "00000000 00008813 08000001 000000d2\n Failed status 10: wr_id 0 syndrom 0x88\n"
                            " Failed status 10: wr_id 1 syndrom 0x88\n");
  EXPECT_EQ(records.size(), 2U);
}

TEST(Scanner, TakesNoCodeFromACommandLine) {
  EXPECT_FALSE(
      scan("send completion with error: remote access error\nbelfry run --fault syndrome=0x13 -- app\n")
          .at(0)
          .vendor);
}

TEST(Scanner, LeavesLookAlikesAlone) {
  for (const char* log : {"mlx5dv_devx_obj_create(QP) failed on mlx5_0, syndrome 0x2c4154: Remote I/O error",
                          "print_health_info:386:(pid 0): synd 0x1: firmware internal error",
                          R"("%s on %s (synd 0x%x vend 0x%x hw_synd %d/%d)\n" "%s QP 0x%x wqe[%d]: %s")",
                          "vendor_id: 0x02c9\njob completion status 1\nexit status 12",
                          "Call to ibv_get_async_event failed", "got completion with status=0 vendor err 0",
                          "CQE SEND QP 0x1a3 wqe[4] done", "00000000 00008813 08000001 000000d2"}) {
    EXPECT_TRUE(scan(log).empty()) << log;
  }
}

TEST(Scanner, GivesTheSameWhereverItsBufferEnds) {
  std::string log;
  for (size_t round = 0; round < 150; ++round) {
    for (const Sample& sample : kSamples) {
      log += sample.log + std::string(round * 7 % 900, '.') + std::string(9, '\n');
    }
  }
  for (const size_t piece : {size_t{1}, size_t{4099}, log.size()}) {
    const auto records = scan(log, piece);
    ASSERT_EQ(records.size(), 150 * kSamples.size());
    for (size_t i = 0; i < records.size(); ++i) {
      expect_fields(records[i], kSamples[i % kSamples.size()].fields);
    }
    EXPECT_EQ(records.back().line, std::count(log.begin(), log.end(), '\n') - 9);
  }
}

TEST(Scanner, FindsErrorsInsideAnEndlessLine) {
  std::string log;
  for (size_t i = 0; i < 50; ++i) {
    log += std::string(30000 + i * 331, '-') + " Failed status 12: wr_id 0 syndrom 0x81 ";
  }
  EXPECT_EQ(scan(log).size(), 50U);
}

}  // namespace
}  // namespace belfry::explain
