// The checks of `belfry doctor` that load UCX or open a device. Each run prints its findings, one to a line.
#include <dlfcn.h>
#include <fmt/core.h>
#include <ucp/api/ucp.h>

#include <algorithm>

#include "tool/failure.h"
#include "tool/probe/host.h"
#include "tool/probe/self_test.h"
#include "tool/version.h"
#include "tool/words.h"

namespace belfry::tool {
namespace {

void print(const Finding& finding) {
  std::fputs(encode(finding).c_str(), stdout);
  std::fflush(stdout);
}

void examine_ucx() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucp_get_version(&major, &minor, &release);
  Dl_info library{};
  dladdr(dlsym(RTLD_NEXT, "ucp_get_version"), &library);
  const std::string found = fmt::format("UCX {}.{}.{} ({})", major, minor, release, library.dli_fname);
  if (major != 1 || minor != built_for_ucx_minor()) {
    print({Verdict::kFailure, "ucx", "",
           fmt::format("this is {}, but the library is {}", version_text(), found),
           "build Belfry for it with ./configure --with-ucx=DIR, or change LD_LIBRARY_PATH"});
  } else if (!belfry_component()) {
    print({Verdict::kFailure, "ucx", "", found + " does not load Belfry's module", "install Belfry again"});
  } else {
    print({Verdict::kOk, "ucx", "", fmt::format("{} loads {}", found, version_text())});
  }
}

void self_test(const std::string& transport, const std::string& port) {
  Finding finding{Verdict::kOk, "selftest", transport + " on " + port, ""};
  try {
    Loopback loopback(transport, port);
    const unsigned operations = test_operations(loopback);
    finding.text =
        fmt::format("{} operations are right; {} is reported", operations, provoke_error(loopback));
  } catch (const NotOffered& reason) {
    // Not every adapter has DC.
    finding.verdict = transport == "dc_belfry" ? Verdict::kWarning : Verdict::kFailure;
    finding.text = reason.what();
  } catch (const std::runtime_error& error) {
    finding.verdict = Verdict::kFailure;
    finding.text = error.what();
  }
  print(finding);
}

void probe(const std::vector<std::string>& arguments) {
  const auto is = [&](std::string_view name, size_t operands) {
    return arguments.size() == operands + 1 && arguments[0] == name;
  };
  if (is("ucx", 0)) {
    examine_ucx();
  } else if (is("host", 0)) {
    std::ranges::for_each(examine_host().findings, print);
  } else if (is("ports", 0)) {
    std::puts(join(examine_host().usable_ports, "\n").c_str());
  } else if (is("selftest", 2)) {
    self_test(arguments[1], arguments[2]);
  } else if (is("provoke", 2)) {
    Loopback loopback(arguments[1], arguments[2]);
    provoke_error(loopback);
  } else {
    throw std::invalid_argument("takes ucx, host, ports, selftest TRANSPORT PORT or provoke TRANSPORT PORT");
  }
}

}  // namespace
}  // namespace belfry::tool

int main(int argc, char** argv) {
  try {
    belfry::tool::probe({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "belfry-probe: %s\n", error.what());
    return belfry::tool::kFailed;
  }
}
