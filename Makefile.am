# One Makefile for the tree; each folder lists its own files in its Module.am.

AM_CPPFLAGS = -I$(srcdir)/src
AM_CXXFLAGS = -Wall -Wextra $(WERROR) -fPIC -fvisibility=hidden -fvisibility-inlines-hidden -pthread

# The build tree has the layout of an installation, bin/ beside lib/belfry/, so the command finds its
# libraries the same way in both. They are only ever preloaded or opened by path, which needs no libtool.
moduledir = $(exec_prefix)/lib/belfry
# What we install carries its own C++ runtime, hidden: the host's, or the one that a program has already
# loaded, may be older than our compiler.
program_link_flags = -static-libstdc++ -Wl,--as-needed -Wl,--exclude-libs,ALL -Wl,--gc-sections
module_link_flags = -shared -Wl,--no-undefined $(program_link_flags)

# src/DIR/NAME.unit.cc includes the sources among $(src_DIR_NAME_unit).
# Compiled together, small files share the cost of their headers and can be inlined into each other.
# Each still compiles by itself.
%.unit.cc: Makefile
	@$(MKDIR_P) $(@D)
	$(AM_V_GEN)printf '#include "%s"\n' $(patsubst test/%,%,$(patsubst src/%,%,$(filter %.cc,$($(subst /,_,$*)_unit)))) > $@
.PRECIOUS: %.unit.cc

test_cppflags = $(AM_CPPFLAGS) -I$(srcdir)/test
test_libs = -lgmock -lgtest_main -lgtest

AM_TESTS_ENVIRONMENT = export BELFRY_BUILD='$(abs_builddir)' BELFRY_SOURCE='$(abs_srcdir)' \
	BELFRY_UCX_MINOR='$(UCX_MINOR)' BELFRY_UCX_PREFIX='$(UCX_PREFIX)' \
	PATH='$(abs_builddir)/bin:$(UCX_PREFIX)/bin':"$$PATH";

bin_PROGRAMS =
module_PROGRAMS =
noinst_LIBRARIES =
noinst_HEADERS =
check_LIBRARIES =
check_PROGRAMS =
TESTS =
# Those of TESTS that also run on an adapter, with BELFRY_TEST_DEVICE=hw.
ADAPTER_TESTS =
CLEANFILES =
EXTRA_DIST = autogen.sh CHANGELOG.md LICENSE README.md contrib docs

doc_DATA = README.md
manualdir = $(docdir)/docs
manual_DATA = $(wildcard $(srcdir)/docs/*.*)

include src/format/Module.am
include src/mlx5/Module.am
include src/diag/Module.am
include src/explain/Module.am
include src/verbs/Module.am
include src/ucx/Module.am
include src/transport/control/Module.am
include src/transport/Module.am
include src/sim/Module.am
include src/tool/Module.am
include test/mlx5/Module.am
include test/diag/Module.am
include test/explain/Module.am
include test/verbs/Module.am
include test/fuzz/Module.am
include test/transport/Module.am
include test/sim/Module.am
include test/tool/Module.am
include test/system/Module.am
include test/bench/Module.am
