#include "tool/doctor.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "tool/environment.h"
#include "tool/failure.h"
#include "tool/finding.h"
#include "tool/job_settings.h"
#include "tool/process.h"
#include "tool/terminal.h"
#include "tool/version.h"
#include "tool/words.h"

namespace belfry::tool {
namespace {

constexpr unsigned kProbeSeconds = 120;
constexpr size_t kLogLinesShown = 16;

class Examination {
 public:
  explicit Examination(bool json) : json_(json) {}

  void add(const Finding& finding, const std::vector<std::string>& log = {});

  // Adds the findings of one run of the probe, and says whether none is a failure.
  bool probe(std::vector<std::string> arguments, const std::string& check, const std::string& subject = {});

  std::vector<std::string> usable_ports() const {
    return split(capture({program_, "ports"}, kProbeSeconds).output, "\n");
  }

  int finish(Device device) const;

 private:
  bool json_;
  std::string program_ = installed_file("belfry-probe");
  nlohmann::ordered_json findings_ = nlohmann::ordered_json::array();
  unsigned failures_ = 0;
  unsigned warnings_ = 0;
};

void print(const Finding& finding, const std::vector<std::string>& log) {
  constexpr std::array kStyles{Style::kGreen, Style::kBold, Style::kYellow, Style::kRed};
  fmt::print(
      "{} {:8} {}\n",
      styled(kStyles.at(static_cast<size_t>(finding.verdict)), fmt::format("{:7}", name_of(finding.verdict))),
      finding.check, printable(join({finding.subject, finding.text}, ": ")));
  for (const std::string& line : log) {
    fmt::print("{:17}| {}\n", "", printable(line));
  }
  if (!finding.fix.empty()) {
    fmt::print("{:17}fix: {}\n", "", printable(finding.fix));
  }
  std::fflush(stdout);
}

void Examination::add(const Finding& finding, const std::vector<std::string>& log) {
  failures_ += finding.verdict == Verdict::kFailure;
  warnings_ += finding.verdict == Verdict::kWarning;
  findings_.push_back({{"verdict", name_of(finding.verdict)},
                       {"check", finding.check},
                       {"subject", finding.subject},
                       {"text", finding.text},
                       {"fix", finding.fix},
                       {"log", log}});
  if (!json_) {
    print(finding, log);
  }
}

std::string how_it_ended(const Outcome& outcome) {
  if (outcome.signal == SIGALRM) {
    return fmt::format("the check did not end within {} s", kProbeSeconds);
  }
  if (outcome.signal != 0) {
    return fmt::format("the check was killed: {}", strsignal(outcome.signal));
  }
  return outcome.status == kNotFound ? "the check could not start"
                                     : fmt::format("the check ended with status {}", outcome.status);
}

// Without the time, process and source line that UCX puts first.
std::vector<std::string> start_of_log(const Outcome& outcome) {
  constexpr std::string_view kPrefixEnd = " UCX  ";
  std::vector<std::string> lines = split(outcome.errors, "\n");
  lines.resize(std::min(lines.size(), kLogLinesShown));
  for (std::string& line : lines) {
    if (const size_t end = line.find(kPrefixEnd); end != std::string::npos) {
      line.erase(0, end + kPrefixEnd.size());
    }
  }
  return lines;
}

bool Examination::probe(std::vector<std::string> arguments, const std::string& check,
                        const std::string& subject) {
  arguments.insert(arguments.begin(), program_);
  const Outcome outcome = capture(arguments, kProbeSeconds);
  std::vector<std::string> log = start_of_log(outcome);

  const unsigned failures_before = failures_;
  for (const std::string& line : split(outcome.output, "\n")) {
    if (const std::optional<Finding> finding = decode(line)) {
      // What the probe logged goes with its first failure.
      add(*finding,
          finding->verdict == Verdict::kFailure ? std::exchange(log, {}) : std::vector<std::string>());
    }
  }
  if (!outcome.succeeded() && failures_ == failures_before) {
    add({Verdict::kFailure, check, subject, how_it_ended(outcome)}, log);
  }
  return failures_ == failures_before;
}

int Examination::finish(Device device) const {
  const bool simulated = device == Device::kSimulator;
  if (json_) {
    const nlohmann::ordered_json report{{"ready", failures_ == 0},
                                        {"version", version_text()},
                                        {"device", simulated ? "sim" : "hw"},
                                        {"findings", findings_}};
    fmt::print("{}\n", report.dump(2, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace));
  } else {
    fmt::print("\n{}{}: {}, {}\n", styled(Style::kBold, failures_ == 0 ? "Ready" : "Not ready"),
               simulated ? " on the simulated adapter" : "", diag::counted(failures_, "failure"),
               diag::counted(warnings_, "warning"));
  }
  return failures_ == 0 ? 0 : kFailed;
}

// The probe runs with the UCX that Belfry was built for, if it can. The user's programs may not.
void check_ucx_on_path(Examination& examination) {
  const std::string output = capture({"ucx_info", "-v"}, kProbeSeconds).output;
  for (const std::string& word : split(output, " =\n")) {
    if (word.starts_with("1.")) {
      if (!word.starts_with(fmt::format("1.{}.", built_for_ucx_minor()))) {
        examination.add(
            {Verdict::kWarning, "ucx", "",
             fmt::format("ucx_info on PATH is from UCX {}, whose programs cannot load this build", word),
             "build Belfry for it with ./configure --with-ucx=DIR, or change PATH"});
      }
      return;
    }
  }
}

void prepare_for_probes() {
  // Their standard output is for findings. At diag their log has the report of whatever goes wrong.
  set_variable("UCX_LOG_FILE", "stderr");
  set_variable("UCX_LOG_LEVEL", "diag");
  // The provoked errors must not end or freeze them, as under a launcher they would, nor pass for a job's.
  for (const char* name : {"UCX_RC_BELFRY_FAILURE", "UCX_DC_BELFRY_FAILURE", "UCX_UD_BELFRY_FAILURE"}) {
    set_variable(name, "diag");
  }
  set_variable("UCX_BELFRY_FREEZE_ON_ERROR", "n");
  set_variable("UCX_HANDLE_ERRORS", "none");
  set_variable("UCX_BELFRY_REPORT_FILE", "/dev/null");
  set_variable("BELFRY_SIM_STEP", "auto");  // they never step
}

}  // namespace

int doctor(const DoctorOptions& options) {
  const Device device = choose_device(options.device);
  prepare_for_probes();

  Examination examination(options.json);
  const bool module_loads = examination.probe({"ucx"}, "ucx");
  check_ucx_on_path(examination);
  if (const std::optional<Advice> advice = check_tls()) {
    examination.add({Verdict::kWarning, "settings", "", advice->problem, advice->fix});
  }
  if (const std::optional<Advice> advice = check_net_devices()) {
    examination.add({Verdict::kHint, "settings", "", advice->problem, advice->fix});
  }
  examination.probe({"host"}, "device");
  if (module_loads) {
    for (const std::string& port : examination.usable_ports()) {
      for (const char* transport : kTransports) {
        examination.probe({"selftest", transport, port}, "selftest",
                          fmt::format("{} on {}", transport, port));
      }
    }
  }
  return examination.finish(device);
}

}  // namespace belfry::tool
