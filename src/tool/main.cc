// The command line. CLI11 is slow to compile, so no other file includes it: a subcommand is a plain options
// struct and a function, which an add_*() here connects to their flags.
#include <CLI/CLI.hpp>

#include "tool/doctor.h"
#include "tool/explain.h"
#include "tool/failure.h"
#include "tool/fault.h"
#include "tool/inspect.h"
#include "tool/run.h"
#include "tool/suggestion.h"
#include "tool/terminal.h"
#include "tool/version.h"

namespace belfry::tool {
namespace {

class CommandLine {
 public:
  CommandLine();
  int execute(std::vector<std::string> arguments);

 private:
  template <typename Options>
  struct Subcommand {
    CLI::App& flags;
    Options& options;
  };

  template <typename Options>
  Subcommand<Options> add(const char* name, int (*function)(const Options&), const char* summary,
                          const std::string& footer) {
    auto options = std::make_shared<Options>();
    CLI::App* flags = app_.add_subcommand(name, summary)->footer(footer);
    flags->callback([this, function, options] { status_ = function(*options); });
    return {*flags, *options};
  }

  void add_run();
  void add_explain();
  void add_doctor();
  void add_ps();
  void add_stat();
  void add_log();
  void add_fault();
  void take_command(std::vector<std::string>& arguments);
  std::string describe(const CLI::ParseError& error) const;

  CLI::App app_{"Belfry: a fast mlx5 transport for UCX that explains its errors", "belfry"};
  std::vector<std::string>* command_ = nullptr;
  int status_ = 0;
};

CLI::Validator one_of(const std::vector<std::string>& names) {
  return CLI::IsMember(names, CLI::ignore_case).description("");
}

void add_device_options(CLI::App& flags, DeviceOptions& options) {
  const auto set_device = [&options](const std::string& name) {
    options.device = name == "sim" ? Device::kSimulator : name == "hw" ? Device::kHardware : Device::kAuto;
  };
  flags.option_defaults()->take_last();
  flags.add_option_function<std::string>("--device", set_device, "auto takes an adapter if there is one")
      ->transform(one_of({"auto", "sim", "hw"}))
      ->type_name("auto|sim|hw");

  flags.option_defaults()->group("Simulator options");
  flags.add_option("--fabric", options.fabric, "Join this fabric, not your default one")->type_name("NAME");
  flags.add_option("--link", options.link, "InfiniBand (the default) or RoCE")
      ->transform(one_of({"ib", "roce"}))
      ->type_name("ib|roce");
  flags.add_option("--host", options.host, "Be this simulated host")->type_name("SPEC");
  flags.add_option("--fault", options.faults, "Inject a fault; may be repeated")
      ->allow_extra_args(false)
      ->take_all()
      ->type_name("SPEC");
  flags.add_option("--step", options.step, "manual: move only in belfry_sim_step()")
      ->transform(one_of({"auto", "manual"}))
      ->type_name("auto|manual");
  flags.add_flag("--strict", options.strict, "Check the doorbell protocol write by write");
  flags.add_option("--chaos", options.chaos, "Use every freedom that hardware has")->type_name("SEED");
  flags.option_defaults()->group("Options");
}

void CommandLine::add_run() {
  auto [flags, options] =
      add("run", run, "Run a command with Belfry visible to it and its children", R"(Examples:
  belfry run -- ucx_perftest -l -x rc_belfry -d mlx5_0:1 -t am_lat
  belfry run -- mpirun -n 2 ./app
  mpirun -n 512 belfry run -- ./app
  belfry run --device sim --fault syndrome=0x13,after=100 -- ./app)");
  add_device_options(flags, options.device);
  flags.add_option("COMMAND", "The command and its arguments, best after --");
  command_ = &options.command;
}

void CommandLine::add_explain() {
  auto [flags, options] = add("explain", explain_command,
                              "Diagnose the mlx5 errors in any program's log, or one code", R"(Examples:
  belfry explain slurm-4242.out
  dmesg | belfry explain --json
  belfry explain --syndrome 0x15 --vendor 0x81
  belfry explain --status 12
  belfry explain --cqe 00000000 00008813 080001a3 001100d2

Exit status: 0 if it found errors, 1 if it found none, 2 if it could not read.)");
  flags.add_option("FILE", options.files, "Logs to read; none or - is standard input")->type_name("");
  flags.add_flag("--json", options.json, "Print one JSON object per error and line");
  flags.add_option("--syndrome", options.syndrome, "A CQE's syndrome")->type_name("CODE");
  flags.add_option("--vendor", options.vendor, "A vendor code")->type_name("CODE");
  flags.add_option("--status", options.status, "An ibv_wc_status, by number or name")->type_name("CODE");
  flags.add_option("--cqe", options.cqe, "A raw CQE, or its last row")->type_name("HEX");
  flags.add_option("--wqe", options.wqe, "A raw send WQE")->type_name("HEX");
  flags.add_option("--qp-type", options.qp_type, "The queue that the WQE is from; rc by default")
      ->transform(one_of({"rc", "ud", "dci"}))
      ->type_name("rc|ud|dci");
  flags.add_option("--link", options.link, "The link layer, where the input does not tell")
      ->transform(one_of({"ib", "roce"}))
      ->type_name("ib|roce");
}

void CommandLine::add_doctor() {
  auto [flags, options] = add("doctor", doctor, "Check that this host is ready, and test each transport",
                              R"(Exit status: 0 when nothing failed, 1 otherwise.

Examples:
  belfry doctor
  belfry doctor --device hw --json
  belfry doctor --device sim --host link=roce,gids=link-local)");
  flags.add_flag("--json", options.json, "Print the findings as one JSON object");
  add_device_options(flags, options.device);
}

void CommandLine::add_ps() {
  auto [flags, options] = add("ps", list_processes, "List your processes that use Belfry", R"(Examples:
  belfry ps
  belfry ps --json)");
  flags.add_flag("--json", options.json, "Print one JSON object for each process");
}

void add_pid(CLI::App& flags, int& pid) {
  const auto check = [](const std::string& text) {
    const bool number =
        !text.empty() && text.size() < 10 && text.find_first_not_of("0123456789") == std::string::npos;
    return number ? "" : "'" + text + "' is not a process id";
  };
  // Decimal also with a leading zero, which CLI11 would take for octal.
  const auto set = [&pid](const std::string& text) { pid = std::stoi(text); };
  flags.add_option_function<std::string>("PID", set, "A process that 'belfry ps' lists")
      ->required()
      ->check(check)
      ->type_name("");
}

void CommandLine::add_stat() {
  auto [flags, options] =
      add("stat", show_status, "Show a process's counters and what it waits for", R"(Examples:
  belfry stat 4242
  belfry stat --json 4242)");
  add_pid(flags, options.pid);
  flags.add_flag("--all", options.all, "Show every idle peer, not only the first few");
  flags.add_flag("--json", options.json, "Print everything as one JSON object");
}

void CommandLine::add_log() {
  auto [flags, options] = add("log", change_log_level, "Change a running process's log level", R"(Examples:
  belfry log 4242 data    # every WQE and CQE, in that process's own log
  belfry log 4242 warn    # back to the default)");
  add_pid(flags, options.pid);
  flags.add_option("LEVEL", options.level, "error, warn, diag, info, debug, trace, data or poll")
      ->required()
      ->transform(one_of({"fatal", "error", "warn", "diag", "info", "debug", "trace", "req", "data", "async",
                          "func", "poll"}))
      ->type_name("");
}

void CommandLine::add_fault() {
  auto [flags, options] = add("fault", fault, "Give faults to a running simulated fabric", R"(Examples:
  belfry fault syndrome=0x13,rank=2
  belfry fault --fabric test port=down,for=2s
  belfry fault          # how often has each fired?
  belfry fault clear)");
  flags.add_option("SPEC", options.faults, "As for 'belfry run --fault', or clear")->type_name("");
  flags.add_option("--fabric", options.fabric, "The fabric, if not your default one")->type_name("NAME");
}

CommandLine::CommandLine() {
  app_.set_version_flag("-V,--version", version_text());
  app_.require_subcommand(0, 1);
  app_.get_formatter()->column_width(26);
  add_run();
  add_explain();
  add_doctor();
  add_ps();
  add_stat();
  add_log();
  add_fault();
  app_.footer("'belfry SUBCOMMAND --help' has examples, and 'man belfry' the rest.");
}

// The command of `run` bypasses CLI11, which would take its options for ours and split "[a,b]".
void CommandLine::take_command(std::vector<std::string>& arguments) {
  const CLI::App& flags = *app_.get_subcommand("run");
  size_t end = 1;
  while (end < arguments.size() && arguments[end].starts_with('-') && arguments[end] != "--") {
    const CLI::Option* option = flags.get_option_no_throw(arguments[end]);
    end += option && option->get_items_expected_max() > 0 ? 2 : 1;
  }
  if (end < arguments.size()) {
    command_->assign(arguments.begin() + end + (arguments[end] == "--"), arguments.end());
    arguments.resize(end);
  }
}

std::string CommandLine::describe(const CLI::ParseError& error) const {
  // A stray word before the subcommand is not the subcommand's.
  const bool at_top = app_.get_subcommands().empty() || !app_.remaining().empty();
  const CLI::App& scope = at_top ? app_ : *app_.get_subcommands().front();
  const std::string help = "see 'belfry " + (at_top ? "" : scope.get_name() + " ") + "--help'";
  const std::vector<std::string> unknown = app_.remaining(true);
  if (unknown.empty()) {
    return error.what() + ("; " + help);
  }
  std::vector<std::string> names;
  for (const CLI::App* subcommand : scope.get_subcommands({})) {
    names.push_back(subcommand->get_name());
  }
  for (const CLI::Option* option : scope.get_options(&CLI::Option::nonpositional)) {
    names.push_back(option->get_name());
  }
  const std::string& word = unknown.front();
  const std::string closest = closest_name(word.substr(0, word.find('=')), names);
  const char* kind = at_top ? "subcommand" : "argument";
  return std::string("unknown ") + (word.starts_with('-') ? "option" : kind) + " '" + word + "'; " +
         (closest.empty() ? help : "did you mean '" + closest + "'?");
}

int CommandLine::execute(std::vector<std::string> arguments) {
  if (!arguments.empty() && arguments.front() == "run") {
    take_command(arguments);
  } else if (!arguments.empty() && arguments.front() == "help") {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  try {
    app_.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& request) {
    return app_.exit(request);
  } catch (const CLI::ParseError& error) {
    throw Failure(describe(error), kBadUsage);
  }
  if (app_.get_subcommands().empty()) {
    std::cerr << app_.help();
    return kBadUsage;
  }
  return status_;
}

}  // namespace
}  // namespace belfry::tool

int main(int argc, char** argv) {
  using namespace belfry::tool;
  try {
    const int status = CommandLine().execute({argv + 1, argv + argc});
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw Failure("cannot write to standard output");
    }
    return status;
  } catch (const Failure& failure) {
    note(failure.what());
    return failure.status();
  } catch (const std::exception& error) {
    note(error.what());
    return kFailed;
  }
}
